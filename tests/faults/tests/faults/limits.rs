//! The stated limits. That on TUNE rules is tested with its parser.

use plenum::{Bootstrap, Context, ErrorKind, Library, MAX_MEMBERS, Result, Settings};
use plenum_components::link::Link;
use plenum_faults::Transport;
use plenum_tl_shm::{MAX_PEERS, Shm};

use crate::{assert_says, start};

#[test]
fn too_many_members_are_refused_before_any_exchange() {
    struct Crowd;
    impl Bootstrap for Crowd {
        fn rank(&self) -> usize {
            0
        }
        fn size(&self) -> usize {
            MAX_MEMBERS + 1
        }
        fn start(&mut self, _: Vec<u8>) -> Result<()> {
            panic!("an exchange was started")
        }
        fn poll(&mut self) -> Result<Option<Vec<u8>>> {
            panic!("an exchange was polled")
        }
    }
    let library = Library::with_settings(Settings::default());
    let error = Context::new(&library, &mut Crowd).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::NoResource);
    assert_says(&error.to_string(), &["1048577 members", "limit, 1048576"]);
}

#[test]
fn too_many_requests_are_refused() {
    let ended = start(Transport::Shm, 1, &["hoard-requests"]).wait();
    assert_says(&ended.log, &["failed NoResource", "at most 1048576 requests"]);
}

#[test]
fn too_many_peers_on_a_host_are_refused() {
    let mut link = Shm::anonymous(u64::MAX).unwrap().tuned(MAX_PEERS, None, false);
    let mut connect = |peer| link.connect(peer, &Shm::anonymous(peer as u64 + 1)?.address());
    (0..MAX_PEERS).for_each(|peer| connect(peer).unwrap());
    assert_says(&connect(MAX_PEERS).unwrap_err().to_string(), &["only 1024 peers on a host"]);
}
