//! Partitions, made by loopback proxies that the servers advertise in place of their own ports.
//!
//! A cut link holds its bytes and delivers them late, as TCP does when packets come through again.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::{fs, thread};

use anyhow::Result;

/// Stands for ZooKeeper where a server's index is expected.
pub const ZOOKEEPER: usize = usize::MAX;

/// Connections that the first server makes to the second.
pub type Link = (usize, usize);

#[derive(Default)]
pub struct Network {
    shared: Arc<Shared>,
    proxies: Vec<SocketAddr>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// A link is listed once for each fault that cuts it.
    cuts: Vec<Link>,
    processes: Vec<(usize, u32)>,
    is_closed: bool,
}

impl Network {
    /// Returns the address that stands for `upstream`, where server `to` listens.
    pub fn proxy(&mut self, to: usize, upstream: SocketAddr) -> Result<SocketAddr> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, shared) = (listener.local_addr()?, self.shared.clone());
        thread::spawn(move || {
            for caller in listener.incoming().take_while(|_| !shared.state().is_closed).flatten() {
                let shared = shared.clone();
                thread::spawn(move || shared.relay(&caller, to, upstream));
            }
        });
        self.proxies.push(address);
        Ok(address)
    }

    /// Only the processes named here can use the proxies.
    pub fn admit(&self, server: usize, process_id: u32) {
        let processes = &mut self.shared.state().processes;
        processes.retain(|&(other, _)| other != server);
        processes.push((server, process_id));
    }

    pub fn cut(&self, links: &[Link]) {
        self.shared.state().cuts.extend(links);
    }

    pub fn mend(&self, links: &[Link]) {
        let cuts = &mut self.shared.state().cuts;
        for link in links {
            cuts.iter().position(|cut| cut == link).map(|index| cuts.swap_remove(index));
        }
        self.shared.changed.notify_all();
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        *self.shared.state() = State { is_closed: true, ..State::default() };
        self.shared.changed.notify_all();
        for proxy in &self.proxies {
            // Wakes the thread that accepts.
            TcpStream::connect(proxy).ok();
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds the state")
    }

    fn relay(&self, caller: &TcpStream, to: usize, upstream: SocketAddr) -> Option<()> {
        let callee = TcpStream::connect(upstream).ok()?;
        // The kernel's table can skip a line while other sockets come and go.
        let link = ((0..3).find_map(|_| self.owner(caller))?, to);
        thread::scope(|scope| {
            scope.spawn(|| self.pump(link, caller, &callee));
            self.pump(link, &callee, caller);
        });
        Some(())
    }

    fn pump(&self, link: Link, mut source: &TcpStream, mut sink: &TcpStream) {
        let mut buffer = [0; 16 << 10];
        sink.set_nodelay(true).ok();
        loop {
            let length = source.read(&mut buffer).unwrap_or(0);
            drop(self.changed.wait_while(self.state(), |state| state.cuts.contains(&link)));
            if length == 0 || sink.write_all(&buffer[..length]).is_err() {
                sink.shutdown(Shutdown::Both).ok();
                return;
            }
        }
    }

    /// The server at the other end. All of them call from one address, so only the kernel knows.
    fn owner(&self, caller: &TcpStream) -> Option<usize> {
        let ends = [caller.peer_addr().ok()?, caller.local_addr().ok()?];
        let [local, remote] = ends.map(|end| format!(":{:04X}", end.port()));
        let table = fs::read_to_string("/proc/net/tcp").ok()?;
        let lines = table.lines().filter(|line| line.contains(&local));
        let sockets: HashSet<PathBuf> = lines
            .filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [_, from, to, _, _, _, _, _, _, inode, ..]
                    if from.ends_with(&local) && to.ends_with(&remote) =>
                {
                    Some(format!("socket:[{inode}]").into())
                }
                _ => None,
            })
            .collect();
        let holds_it = |process_id: u32| {
            let files = fs::read_dir(format!("/proc/{process_id}/fd")).into_iter().flatten();
            files.flatten().flat_map(|it| fs::read_link(it.path())).any(|it| sockets.contains(&it))
        };
        let processes = self.state().processes.clone();
        processes.into_iter().find(|&(_, id)| holds_it(id)).map(|(server, _)| server)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_cut_holds_one_callers_bytes_until_it_is_mended() {
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let mut network = Network::default();
        let proxy = network.proxy(1, server.local_addr().unwrap()).unwrap();
        network.admit(0, std::process::id());
        let mut caller = TcpStream::connect(proxy).unwrap();
        let (mut callee, mut byte) = (server.accept().unwrap().0, [0]);

        network.cut(&[(1, 0), (2, 1)]);
        caller.write_all(b"a").unwrap();
        callee.read_exact(&mut byte).unwrap();
        assert_eq!(&byte, b"a");

        network.cut(&[(0, 1)]);
        caller.write_all(b"b").unwrap();
        callee.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        assert!(callee.read_exact(&mut byte).is_err());

        network.mend(&[(0, 1)]);
        callee.set_read_timeout(None).unwrap();
        callee.read_exact(&mut byte).unwrap();
        assert_eq!(&byte, b"b");
    }
}
