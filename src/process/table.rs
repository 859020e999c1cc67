//! The kernel's process table, as `/proc` shows it.

use std::fs;

use crate::sys::process::Pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub pid: Pid,
    pub parent: Pid,
    pub session: Pid,
    /// In clock ticks since boot.
    pub started: u64,
}

impl Entry {
    pub fn of(pid: Pid) -> Option<Entry> {
        Entry::parse(pid, &String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    fn parse(pid: Pid, stat: &str) -> Option<Entry> {
        // A process chooses its own name, which may hold spaces and brackets.
        let (_, after_name) = stat.rsplit_once(") ")?;
        // proc_pid_stat(5) counts from 1, and the name is its second field.
        let field = |number: usize| after_name.split(' ').nth(number - 3);
        Some(Entry {
            pid,
            parent: field(4)?.parse().ok()?,
            session: field(6)?.parse().ok()?,
            started: field(22)?.parse().ok()?,
        })
    }
}

pub fn own_pid() -> Pid {
    std::process::id().cast_signed()
}

pub struct Table(Vec<Entry>);

impl Table {
    pub fn read() -> Table {
        let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
        Table(folders.filter_map(|folder| Entry::of(folder.file_name().to_str()?.parse().ok()?)).collect())
    }

    pub fn children(&self, parent: Pid) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(move |entry| entry.parent == parent)
    }

    /// Everything below `ancestor`, parents first.
    pub fn descendants(&self, ancestor: Pid) -> Vec<Pid> {
        let mut family = vec![ancestor];
        // The table is not read in an instant, so a reused pid could make it a ring.
        for next in 0..=self.0.len() {
            let Some(&parent) = family.get(next) else { break };
            family.extend(self.children(parent).map(|child| child.pid).filter(|&pid| pid != ancestor));
        }
        family.split_off(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_looks_like_fields_is_skipped() {
        let stat = "7 (a) S 1 1 (b) S 20 7 30 0 -1 4194304 90 0 0 0 1 2 0 0 20 0 1 0 4242 100 50\n";
        assert_eq!(Entry::parse(7, stat), Some(Entry { pid: 7, parent: 20, session: 30, started: 4242 }));
    }

    #[test]
    fn descendants_span_generations_and_sessions() {
        let rows = [(2, 1), (3, 2), (9, 1), (4, 3), (5, 2), (10, 9)];
        let table = Table(rows.map(|(pid, parent)| Entry { pid, parent, session: pid, started: 0 }).into());
        assert_eq!(table.descendants(2), [3, 5, 4]);
        assert!(table.descendants(4).is_empty());
    }
}
