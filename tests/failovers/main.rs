//! What docs/guarantees.md promises of each fault, on real deployments that have no setting of the module's, and the
//! servers' own defaults. They wait out real graces, so `make test-failovers` runs them, all at once.

/// Makes a test of each function, under Sentinel and under Cluster.
macro_rules! under_both {
    ($($name:ident),* $(,)?) => {
        mod under_sentinel {
            slow!($($name: super::$name(crate::group::System::Sentinel)),*);
        }
        mod under_cluster {
            slow!($($name: super::$name(crate::group::System::Cluster)),*);
        }
    };
}

/// Makes a test of each function.
macro_rules! alone {
    ($($name:ident),* $(,)?) => {
        mod alone {
            slow!($($name: super::$name()),*);
        }
    };
}

macro_rules! slow {
    ($($name:ident: $call:expr),*) => {
        $(
            #[test]
            #[ignore = "it takes a minute or two; make test-failovers runs it"]
            fn $name() {
                $call
            }
        )*
    };
}

mod addresses;
mod clients;
mod confirmed;
mod group;
mod outcomes;
mod slots;
mod witnesses;
