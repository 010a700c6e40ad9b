//! Equal records in shared memory, far more than any one process needs.
//!
//! A table is one file, unless `ulimit -f` cuts it into several. A rank maps only the parts that it
//! uses. The fabric maps all at once, which costs only address space, unless that is limited.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rustix::process::{Resource, getrlimit};

use super::mapping::{Atomics, Mapping, memory_file};

/// How a table's records are spread over its files.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    records: usize,
    record_bytes: usize,
    records_per_file: usize,
}

impl Shape {
    pub(crate) fn new(records: usize, record_bytes: usize, longest_file: usize) -> Self {
        Self {
            records,
            record_bytes,
            records_per_file: (longest_file / record_bytes).min(records).max(1),
        }
    }

    /// The numbers of the files that hold `records`.
    pub(crate) fn files(self, records: Range<usize>) -> Range<usize> {
        records.start / self.records_per_file..records.end.div_ceil(self.records_per_file)
    }
}

/// The parts that are mapped, each by its record, its offset in that, and its length.
type Parts = BTreeMap<(usize, usize, usize), Mapping>;

pub(crate) struct Table {
    shape: Shape,
    /// The number of the first of `files`.
    first_file: usize,
    files: Vec<File>,
    /// One for each file, or none if parts are mapped as they are needed.
    whole: Vec<Mapping>,
    parts: Mutex<(Parts, usize)>,
}

impl Table {
    /// The fabric's side: new records of zeros.
    pub(crate) fn create(name: &str, shape: Shape) -> io::Result<Self> {
        let length = shape.records_per_file * shape.record_bytes;
        let files = shape.files(0..shape.records);
        let files = files.map(|_| memory_file(name, length));
        let mut table = Self::open(shape, 0, files.collect::<Result<_, _>>()?);
        if getrlimit(Resource::As).current.is_none() {
            // Some processors have too few address bits for this, and Valgrind allows too little.
            let whole: io::Result<_> = table.files.iter().map(Mapping::whole).collect();
            table.whole = whole.unwrap_or_default();
        }
        Ok(table)
    }

    /// A rank's side: some of the files, of which the first has the number `first_file`.
    pub(crate) fn open(shape: Shape, first_file: usize, files: Vec<File>) -> Self {
        Self {
            shape,
            first_file,
            files,
            whole: Vec::new(),
            parts: Mutex::default(),
        }
    }

    /// The files that hold `records`.
    pub(crate) fn files(&self, records: Range<usize>) -> &[File] {
        let files = self.shape.files(records);
        &self.files[files.start - self.first_file..files.end - self.first_file]
    }

    pub(crate) fn all_files(&self) -> &[File] {
        &self.files
    }

    pub(crate) fn is_mapped_whole(&self) -> bool {
        !self.whole.is_empty()
    }

    /// The `count` values at byte `offset` of a record. They stay in place until [`Table::trim`].
    ///
    /// Fails if the process is out of address space. Panics if the table has no such place.
    pub(crate) fn get<T: Atomics>(
        &self,
        record: usize,
        offset: usize,
        count: usize,
    ) -> io::Result<&[T]> {
        let (shape, length) = (self.shape, count * size_of::<T>());
        assert!(record < shape.records && offset + length <= shape.record_bytes);
        let file = record / shape.records_per_file - self.first_file;
        let start = record % shape.records_per_file * shape.record_bytes + offset;
        if let Some(whole) = self.whole.get(file) {
            return Ok(whole.slice(start, count).expect("records are aligned"));
        }
        let (parts, bytes) = &mut *self.parts.lock().unwrap_or_else(PoisonError::into_inner);
        let part = match parts.entry((record, offset, length)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let part = Mapping::part(&self.files[file], start, length)?;
                *bytes += length;
                entry.insert(part)
            }
        };
        let values: *const [T] = part.slice(0, count).expect("records are aligned");
        // SAFETY: the memory does not move with its `Mapping`, and only `trim` drops that.
        Ok(unsafe { &*values })
    }

    /// Unmaps every part, if they take more than `most_bytes` of address space.
    pub(crate) fn trim(&mut self, most_bytes: usize) {
        let (parts, bytes) = self.parts.get_mut().unwrap_or_else(PoisonError::into_inner);
        if *bytes > most_bytes {
            parts.clear();
            *bytes = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use pioneer_protocol::nic::{Header, Slot};

    use super::*;

    #[test]
    fn parts_of_several_files_show_what_the_whole_table_holds_also_after_a_trim() {
        let shape = Shape::new(10, 8192, 3 * 8192 + 100);
        let fabric = Table::create("test", shape).unwrap();
        assert_eq!((fabric.all_files().len(), shape.files(5..7)), (4, 1..3));
        let files = fabric.files(5..7).iter();
        let mut rank = Table::open(shape, 1, files.map(|it| it.try_clone().unwrap()).collect());
        for record in 0..10 {
            let slots = fabric.get::<Slot>(record, 4096, 1).unwrap();
            slots[0].write_header(Header(record as u64));
        }
        for most_bytes in [1 << 20, 0] {
            let word = |record| rank.get::<Slot>(record, 4096, 1).unwrap()[0].word(0);
            assert_eq!([5, 6, 5].map(word), [5, 6, 5]);
            assert_eq!(rank.parts.get_mut().unwrap().1, 2 * 64);
            rank.trim(most_bytes);
        }
        assert!(rank.parts.get_mut().unwrap().0.is_empty());
    }
}
