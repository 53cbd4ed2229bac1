//! What a node says about itself.

use std::collections::HashMap;

use redis::cmd;

use crate::failure::Result;
use crate::output::escape;
use crate::server::{Address, Node};

const SETTINGS: [&str; 6] = ["lock.*", "appendfsync", "save", "timeout", "min-replicas-to-write", "replica-read-only"];

/// Every value is already escaped. One that the node does not have is empty.
pub struct Facts {
    info: HashMap<String, String>,
    /// `CONFIG` is often denied or renamed.
    settings: Result<HashMap<String, String>>,
}

impl Facts {
    pub fn gather(node: &mut Node) -> Result<Self> {
        let info: Vec<u8> = node.call(&cmd("INFO"))?;
        Ok(Self::new(&String::from_utf8_lossy(&info), node.call(cmd("CONFIG").arg("GET").arg(&SETTINGS))))
    }

    pub fn new(info: &str, settings: Result<HashMap<String, Vec<u8>>>) -> Self {
        let info = info.lines().filter_map(|line| line.split_once(':'));
        Self {
            info: info.map(|(name, value)| (name.into(), escape(value))).collect(),
            settings: settings.map(|all| all.into_iter().map(|(name, value)| (name, escape(value))).collect()),
        }
    }

    pub fn info(&self, name: &str) -> &str {
        self.info.get(name).map_or("", String::as_str)
    }

    pub fn setting(&self, name: &str) -> Result<&str> {
        Ok(self.settings.as_ref().map_err(Clone::clone)?.get(name).map_or("", String::as_str))
    }

    /// Its primary, if it has one, and its replicas.
    pub fn peers(&self) -> impl Iterator<Item = Address> {
        let address = |host: &str, port: &str| Some(Address::Tcp(host.into(), port.parse().ok()?));
        let replicas = (0..).map_while(|i| self.info.get(&format!("slave{i}"))).filter_map(move |line| {
            let fields: HashMap<_, _> = line.split(',').filter_map(|pair| pair.split_once('=')).collect();
            address(fields.get("ip")?, fields.get("port")?)
        });
        address(self.info("master_host"), self.info("master_port")).into_iter().chain(replicas)
    }
}
