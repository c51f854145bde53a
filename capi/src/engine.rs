//! `ucc_ee_h`: execution engines, which hold a collective back until the caller's own work is done.
//!
//! On a CPU thread, each `ucc_ee_set_event` starts one triggered post, in order, whichever of the two
//! calls comes first. On a CUDA stream no such call is needed: the post is ordered on the stream.

use std::{
    collections::VecDeque,
    ptr,
    sync::{Condvar, Mutex, PoisonError},
};

use plenum::{
    ErrorKind,
    raw::{Request, Status, Stream},
};
use plenum_components::error;

use crate::{
    abi::{self, EeParams, Event},
    handle::{Class, Handle, Object, lock},
    params::{Trigger, engine_stream},
    pointers::{In, Maybe, Out},
    status::{create, guard, poll},
    team::Team,
};

#[derive(Default)]
struct Engine {
    stream: Option<Stream>,
    queues: Mutex<Queues>,
    event_added: Condvar,
}

#[derive(Default)]
struct Queues {
    /// Requests that wait for their trigger.
    held: VecDeque<Request>,
    /// Triggers that came before their request.
    early_triggers: usize,
    events: VecDeque<Event>,
    /// Events that the caller has yet to acknowledge.
    #[allow(clippy::vec_box, reason = "the caller holds their addresses")]
    unacked: Vec<Box<Event>>,
}

impl Object for Engine {
    const CLASS: Class = Class::Engine;
}

#[unsafe(no_mangle)]
extern "C" fn ucc_ee_create(
    team: Handle<Team>,
    params: In<EeParams>,
    mut engine: Out<Handle<Engine>>,
) -> Status {
    create("ucc_ee_create", || {
        team.get()?.ready()?;
        let stream = engine_stream(&params)?;
        engine.get("ee")?.write(Handle::new(Engine { stream, ..Engine::default() }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_ee_destroy(engine: Handle<Engine>) -> Status {
    guard("ucc_ee_destroy", || {
        let held = lock(&engine.get()?.queues).held.len();
        match held {
            0 => engine.destroy(),
            _ => Err(error!(Invalid, "{held} collectives still wait for ucc_ee_set_event")),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_collective_triggered_post(engine: Handle<Engine>, trigger: Trigger) -> Status {
    create("ucc_collective_triggered_post", || {
        let (engine, handle) = (engine.get()?, trigger.request()?);
        let request = handle.get()?;
        engine.stream.map_or_else(|| request.hold(), |stream| request.post_on(stream))?;
        let mut queues = lock(&engine.queues);
        let (ev_type, zero, req) = (abi::EVENT_COLLECTIVE_POST, Maybe::new(0), Maybe::new(handle));
        queues.events.push_back(Event { ev_type, ev_context: zero, ev_context_size: zero, req });
        engine.event_added.notify_one();
        if engine.stream.is_some() {
            return Ok(());
        }
        if queues.early_triggers == 0 {
            queues.held.push_back(request);
            return Ok(());
        }
        queues.early_triggers -= 1;
        // Unlock first, because the request's callback may use the engine.
        drop(queues);
        request.release()
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_ee_set_event(engine: Handle<Engine>, event: In<Event>) -> Status {
    guard("ucc_ee_set_event", || {
        event.get("the event")?;
        let mut queues = lock(&engine.get()?.queues);
        let next = queues.held.pop_front();
        queues.early_triggers += usize::from(next.is_none());
        drop(queues);
        next.map_or(Ok(()), |request| request.release())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_ee_get_event(engine: Handle<Engine>, mut event: Out<*mut Event>) -> Status {
    poll("ucc_ee_get_event", ErrorKind::NotFound.into(), || {
        let (mut queues, event) = (lock(&engine.get()?.queues), event.get("the event")?);
        let Some(oldest) = queues.events.pop_front() else { return Ok(false) };
        queues.unacked.insert(0, Box::new(oldest));
        event.write(&raw mut *queues.unacked[0]);
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_ee_ack_event(engine: Handle<Engine>, event: *const Event) -> Status {
    guard("ucc_ee_ack_event", || {
        let unacked = &mut lock(&engine.get()?.queues).unacked;
        let place = unacked.iter().position(|ours| ptr::eq(&raw const **ours, event));
        unacked.swap_remove(place.ok_or_else(|| error!(Invalid, "the event is not outstanding"))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_ee_wait(engine: Handle<Engine>, mut event: Out<Event>) -> Status {
    guard("ucc_ee_wait", || {
        let (engine, event) = (engine.get()?, event.get("the event")?);
        let queues = engine.event_added.wait_while(lock(&engine.queues), |q| q.events.is_empty());
        let oldest = queues.unwrap_or_else(PoisonError::into_inner).events.pop_front();
        event.write(oldest.expect("an event was awaited"));
        Ok(())
    })
}
