//! Choosing a port for an instance.
//!
//! An app may take minutes to bind its port, and nothing can hold the port for it meanwhile without making its own
//! bind fail. So the port must be one that nobody else is given by chance.

use std::io;
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use tokio::net::TcpSocket;

use super::LOOPBACK;

/// These lie above Linux's default ephemeral range, from which it serves outgoing connections and binds to port 0.
const PORTS: RangeInclusive<u16> = 61_000..=65_535;

/// A free port, reserved for one instance until this is dropped.
pub(super) struct Port {
    number: u16,
    /// An abstract socket that is named after the port, which keeps every Tidegate on this machine from choosing it.
    _lock: UnixDatagram,
}

impl Port {
    pub fn pick() -> io::Result<Self> {
        // A random start makes it unlikely that a new instance gets the address of one that has just gone.
        let start = rand::random_range(PORTS);
        for number in (start..=*PORTS.end()).chain(*PORTS.start()..start) {
            match Self::reserve(number) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                outcome => return outcome,
            }
        }
        Err(io::Error::other(format!("every port from {} to {} is in use", PORTS.start(), PORTS.end())))
    }

    fn reserve(number: u16) -> io::Result<Self> {
        let name = SocketAddr::from_abstract_name(format!("tidegate-port-{number}"))?;
        let lock = UnixDatagram::bind_addr(&name)?;
        // This must not listen. A process that is being spawned has a copy of every socket until it calls exec, and
        // that copy would pass the app's readiness probe, or make its bind fail.
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((LOOPBACK, number).into())?;
        Ok(Self { number, _lock: lock })
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::process::Command;
    use std::thread;

    use super::*;

    #[test]
    fn a_port_is_neither_chosen_twice_nor_while_a_program_listens_on_it() {
        let number_is_taken =
            |number| Port::reserve(number).is_err_and(|e| e.kind() == io::ErrorKind::AddrInUse);
        let port = Port::pick().unwrap();
        let number = port.number();
        assert!(number_is_taken(number));
        let _app = TcpListener::bind((LOOPBACK, number)).unwrap();
        drop(port);
        assert!(number_is_taken(number));
    }

    #[test]
    fn the_kernel_gives_nobody_a_port_that_waits_for_its_app() {
        let ports: Vec<_> = (0..200).map(|_| Port::pick().unwrap()).collect();
        for _ in 0..2000 {
            let given = TcpListener::bind((LOOPBACK, 0)).unwrap().local_addr().unwrap().port();
            assert!(ports.iter().all(|port| port.number() != given), "{given} was given away");
        }
    }

    #[test]
    fn nothing_answers_on_a_new_port_while_other_processes_are_spawned() {
        let spawner = thread::spawn(|| {
            for _ in 0..300 {
                Command::new("true").status().unwrap();
            }
        });
        while !spawner.is_finished() {
            let port = Port::pick().unwrap();
            assert!(TcpStream::connect((LOOPBACK, port.number())).is_err(), "{} answered", port.number());
        }
        spawner.join().unwrap();
    }
}
