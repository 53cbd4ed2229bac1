//! Files that are mapped into memory, and that cannot crash the server.
//!
//! Touching a page that the file no longer has is a `SIGBUS`: after somebody has truncated it, when a disk that copies
//! on write is full, or on an I/O error. Our handler then puts blank memory in the mapping's place and notes the fault,
//! so that the access goes through and the journal fails as it would on any other error.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, compiler_fence};
use std::{io, mem, ptr, slice};

use lock_engine::journal::Pages;
use memmap2::{MmapOptions, MmapRaw};

/// The addresses of one mapping. A `start` of 0 marks a free entry.
struct Region {
    start: AtomicUsize,
    length: AtomicUsize,
}

/// A signal handler can take no lock, so the table has a fixed size. Logs grow with the journal, which keeps them few.
static REGIONS: [Region; 512] = [const { Region { start: AtomicUsize::new(0), length: AtomicUsize::new(0) } }; 512];
static HAS_FAULTED: AtomicBool = AtomicBool::new(false);
/// The action that ours has replaced, which is Redis's crash report. It is never freed.
static PREVIOUS: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());

pub struct Mapping {
    map: MmapRaw,
    region: &'static Region,
}

impl Mapping {
    /// Only a mapping that `is_writable` may be edited.
    pub fn new(file: &File, is_writable: bool) -> io::Result<Self> {
        let map =
            if is_writable { MmapOptions::new().map_raw(file) } else { MmapOptions::new().map_raw_read_only(file) }?;
        let claim = |region: &&Region| region.start.compare_exchange(0, map.as_ptr() as usize, SeqCst, SeqCst).is_ok();
        let region = REGIONS.iter().find(claim).ok_or_else(|| io::Error::other("it has too many files"))?;
        region.length.store(map.len(), SeqCst);
        Ok(Self { map, region })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.region.length.store(0, SeqCst);
        self.region.start.store(0, SeqCst);
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped for as long as `self` lives, if only by blank memory. No other process writes a
        // journal that is locked, and should one, every reader checks its lengths and checksums.
        unsafe { slice::from_raw_parts(self.map.as_ptr(), self.map.len()) }
    }
}

impl Pages for Mapping {
    #[inline(always)]
    fn size(&self) -> usize {
        self.map.len()
    }

    #[inline(always)]
    fn edit(&mut self, range: Range<usize>, edit: impl FnOnce(&mut [u8])) {
        // SAFETY: as for reading; the journal edits only what it has mapped to write, and only through this handle.
        edit(&mut unsafe { slice::from_raw_parts_mut(self.map.as_mut_ptr(), self.map.len()) }[range]);
        // A process can be killed between any two stores, so the compiler must not move one past the next edit.
        compiler_fence(SeqCst);
    }
}

/// Whether a mapping has lost its file since the last call.
#[inline(always)]
pub fn take_fault() -> bool {
    HAS_FAULTED.load(Relaxed) && HAS_FAULTED.swap(false, Relaxed)
}

/// Installs the handler, unless it is in place. `CONFIG SET crash-log-enabled` puts Redis's own back.
pub fn guard_mappings() {
    // SAFETY: all zeros are a valid action, both pointers are to live ones, and the handler has the right type for
    // `SA_SIGINFO`. The call fails only for an invalid signal.
    unsafe {
        let (mut ours, mut present): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
        (ours.sa_sigaction, ours.sa_flags) = (on_bus_error as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGBUS, ptr::null(), &mut present);
        if present.sa_sigaction != ours.sa_sigaction {
            PREVIOUS.store(Box::into_raw(Box::new(present)), SeqCst);
            libc::sigaction(libc::SIGBUS, &ours, ptr::null_mut());
        }
    }
}

unsafe extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a live description. Only a range that is one of our mappings is replaced, and the calls
    // are plain system calls, which a handler may make.
    unsafe {
        // A code of 0 or less says that a process has sent the signal, and then there is no address.
        let is_fault = (*info).si_code > 0;
        for region in REGIONS.iter().filter(|_| is_fault) {
            let (start, length) = (region.start.load(SeqCst), region.length.load(SeqCst));
            if (start..start + length).contains(&((*info).si_addr() as usize)) {
                let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
                if libc::mmap(start as *mut c_void, length, access, kind | libc::MAP_FIXED, -1, 0) != libc::MAP_FAILED {
                    return HAS_FAULTED.store(true, SeqCst);
                }
            }
        }
        // It is somebody else's. On our return the access faults again, into the handler that was there before.
        libc::sigaction(signal, PREVIOUS.load(SeqCst), ptr::null_mut());
        if !is_fault {
            libc::raise(signal);
        }
    }
}
