//! Response bodies, which share one allowance of memory and overflow into unnamed files.
//!
//! Pausing a transfer instead would bound nothing: libcurl goes on decompressing, and HTTP/2 goes on
//! receiving, into buffers of its own.

use std::borrow::Cow;
use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

const MEMORY_BUDGET: usize = 16 << 20;
/// A body this small is not worth a file, whatever the others hold.
const ALWAYS_IN_MEMORY: usize = 4 << 10;

#[derive(Debug)]
pub(crate) struct Spool {
    directory: PathBuf,
    in_memory: Cell<usize>,
}

impl Spool {
    pub fn new(directory: PathBuf) -> Rc<Self> {
        Rc::new(Self { directory, in_memory: Cell::new(0) })
    }

    pub fn in_memory(&self) -> usize {
        self.in_memory.get()
    }
}

#[derive(Debug)]
pub struct Body {
    spool: Rc<Spool>,
    memory: Vec<u8>,
    file: Option<File>,
    len: usize,
}

impl Body {
    pub(crate) fn new(spool: &Rc<Spool>) -> Self {
        Self { spool: Rc::clone(spool), memory: Vec::new(), file: None, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn bytes(&self) -> io::Result<Cow<'_, [u8]>> {
        self.start(self.len)
    }

    /// At most the first `limit` bytes.
    pub fn start(&self, limit: usize) -> io::Result<Cow<'_, [u8]>> {
        let length = limit.min(self.len);
        let Some(file) = &self.file else { return Ok(Cow::Borrowed(&self.memory[..length])) };
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, 0)?;
        Ok(Cow::Owned(bytes))
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        let over = self.spool.in_memory() + bytes.len() > MEMORY_BUDGET;
        if self.file.is_none() && over && self.len + bytes.len() > ALWAYS_IN_MEMORY {
            fs::create_dir_all(&self.spool.directory)?;
            let mut file = tempfile::tempfile_in(&self.spool.directory)?;
            file.write_all(&self.memory)?;
            self.file = Some(file);
            self.release();
        }
        match &mut self.file {
            Some(file) => file.write_all(bytes)?,
            None => {
                self.memory.extend_from_slice(bytes);
                self.spool.in_memory.update(|used| used + bytes.len());
            }
        }
        self.len += bytes.len();
        Ok(())
    }

    fn release(&mut self) {
        let freed = std::mem::take(&mut self.memory).len();
        self.spool.in_memory.update(|used| used - freed);
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.release();
    }
}
