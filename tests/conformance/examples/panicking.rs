//! The transport `panicking`, between the threads of one process. A payload can ask it to panic.
//!
//! A payload that starts with `poll`, `expect` or `has_room` is never delivered, and that method panics
//! from then on. With `poll lent`, the link also keeps the buffer. This file is built with release 0.1.0
//! too, so it uses nothing newer.

use std::{collections::VecDeque, ffi::CStr, sync::Mutex};

use plenum_components::{
    Result, export_plugin,
    link::{Event, Header, Link, Outgoing, Patience, Payload, Peer, Sent},
    plugin::Plugin,
};

type Message = (Header, Vec<u8>);

/// One for each link that was opened.
static INBOXES: Mutex<Vec<VecDeque<Message>>> = Mutex::new(Vec::new());

#[derive(Default)]
struct Panicking {
    inbox: usize,
    peers: std::collections::HashMap<Peer, usize>,
    payload: Vec<u8>,
    broken: Option<&'static str>,
}

export_plugin!(Panicking);

impl Panicking {
    fn enter(&self, method: &str) {
        assert!(self.broken != Some(method), "a bug in {method}");
    }
}

impl Plugin for Panicking {
    const NAME: &'static CStr = c"panicking";
    const SCORE: u32 = 1;

    fn probe() -> Result<String> {
        Ok("threads".into())
    }

    fn open(_: usize) -> Result<Self> {
        let mut inboxes = INBOXES.lock().unwrap();
        inboxes.push(VecDeque::new());
        Ok(Self { inbox: inboxes.len() - 1, ..Self::default() })
    }
}

impl Link for Panicking {
    fn address(&self) -> Vec<u8> {
        self.inbox.to_ne_bytes().into()
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        self.peers.insert(peer, usize::from_ne_bytes(address.try_into().unwrap()));
        Ok(())
    }

    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let asks = |text: &str| message.payload.starts_with(text.as_bytes());
        let Some(method) = ["poll", "expect", "has_room"].into_iter().find(|name| asks(name))
        else {
            let inbox = &mut INBOXES.lock().unwrap()[self.peers[&message.to]];
            inbox.push_back((*message.header, message.payload.into()));
            return Ok(Sent::Done);
        };
        self.broken = Some(method);
        Ok(match method {
            "has_room" => Sent::Full,
            _ if asks("poll lent") => Sent::Lent,
            _ => Sent::Done,
        })
    }

    fn has_room(&mut self, _: Peer) -> bool {
        self.enter("has_room");
        true
    }

    fn poll(&mut self, _: Option<Peer>) -> Option<Event<'_>> {
        self.enter("poll");
        let header;
        (header, self.payload) = INBOXES.lock().unwrap()[self.inbox].pop_front()?;
        Some(Event::Arrived(header, Payload::Borrowed(&self.payload)))
    }

    fn expect<'a>(
        &'a mut self,
        _: Peer,
        _: &Header,
        _: &'a mut [u8],
        _: &mut Patience,
    ) -> Option<&'a [u8]> {
        self.enter("expect");
        None
    }
}
