//! The module's memory comes from Redis, so that locks count in `used_memory` and against `maxmemory`.

use std::alloc::{GlobalAlloc, Layout};

use redis_module::alloc::RedisAlloc;

/// All that Redis promises. With a libc that cannot tell a block's size, such as musl, it puts one word before each block.
pub const ALIGNMENT: usize = align_of::<*mut u8>();

/// Gives a stricter alignment where one is asked for. The standard hash tables need 16 bytes, and crash with less.
struct Aligning;

#[global_allocator]
static ALLOCATOR: Aligning = Aligning;

/// The block to ask for, so that an aligned address with a word before it lies inside.
fn padded(layout: Layout) -> Layout {
    // SAFETY: the alignment is a power of two. No allocation comes within its alignment of `isize::MAX` and succeeds.
    unsafe { Layout::from_size_align_unchecked(layout.size() + layout.align(), ALIGNMENT) }
}

// SAFETY: each block is Redis's, and aligned as asked. The word before a padded one has the address to give back.
unsafe impl GlobalAlloc for Aligning {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: Redis aborts rather than give null. The offset is from one word to the whole padding.
        unsafe {
            if layout.align() <= ALIGNMENT {
                return RedisAlloc.alloc(layout);
            }
            let block = RedisAlloc.alloc(padded(layout));
            let aligned = block.add(layout.align() - block.addr() % layout.align());
            aligned.cast::<*mut u8>().sub(1).write(block);
            aligned
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller gives the layout that `alloc` had, so both take the same branch.
        unsafe {
            if layout.align() <= ALIGNMENT {
                RedisAlloc.dealloc(pointer, layout);
            } else {
                RedisAlloc.dealloc(pointer.cast::<*mut u8>().sub(1).read(), padded(layout));
            }
        }
    }
}
