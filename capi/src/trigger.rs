//! `ucc_ee_h`: collectives that start when a thread of the caller's says that its work is done.
//!
//! Each `ucc_ee_set_event` lets one triggered post start, in order, whichever of the two comes first.
//! An engine that is a CUDA stream needs no such call: its posts follow the stream's work.

use std::{
    collections::VecDeque,
    ptr,
    sync::{Condvar, Mutex, PoisonError},
};

use plenum::{
    ErrorKind,
    raw::{Request, Status, Stream},
};
use plenum_collectives::device;
use plenum_components::error;

use crate::{
    abi::{self, EeParams, Event},
    collective::request_of,
    handle::{Class, Handle, Object, lock},
    pointers::{In, Out},
    status::guard,
    team::Team,
};

#[derive(Default)]
struct Engine {
    stream: Option<Stream>,
    queues: Mutex<Queues>,
    announced: Condvar,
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
    lent: Vec<Box<Event>>,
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
    guard("ucc_ee_create", || {
        team.get()?.made()?;
        let params = params.get("params")?;
        let stream = match params.ee_type {
            abi::EE_CPU_THREAD => None,
            abi::EE_CUDA_STREAM if device::is_present() => {
                // SAFETY: the caller's stream outlives its engine.
                Some(unsafe { Stream::new(params.ee_context.get()) })
            }
            abi::EE_CUDA_STREAM => {
                return Err(error!(Unsupported, "no GPU is in use: `plenum info` says why"));
            }
            other => {
                return Err(error!(
                    Unsupported,
                    "engine type {other} is not a CPU thread or a CUDA stream"
                ));
            }
        };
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
extern "C" fn ucc_collective_triggered_post(engine: Handle<Engine>, trigger: In<Event>) -> Status {
    guard("ucc_collective_triggered_post", || {
        let engine = engine.get()?;
        // SAFETY: the header asks for a request in the trigger.
        let (handle, request) = unsafe {
            let handle = trigger.get("the event")?.req.get();
            (handle, request_of(handle)?)
        };
        engine.stream.map_or_else(|| request.hold(), |stream| request.post_on(stream))?;
        let mut queues = lock(&engine.queues);
        queues.events.push_back(Event::new(abi::EVENT_COLLECTIVE_POST, handle));
        engine.announced.notify_one();
        if engine.stream.is_some() {
            return Ok(());
        }
        if queues.early_triggers == 0 {
            queues.held.push_back(request);
            return Ok(());
        }
        queues.early_triggers -= 1;
        // The request's callback may use the engine.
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
    guard("ucc_ee_get_event", || {
        let (mut queues, event) = (lock(&engine.get()?.queues), event.get("the event")?);
        // Callers poll, so an empty queue is nothing to log.
        let Some(oldest) = queues.events.pop_front() else { return Ok(ErrorKind::NotFound.into()) };
        let place = queues.lent.len();
        queues.lent.push(Box::new(oldest));
        event.write(&raw mut *queues.lent[place]);
        Ok(Status::OK)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_ee_ack_event(engine: Handle<Engine>, event: *const Event) -> Status {
    guard("ucc_ee_ack_event", || {
        let lent = &mut lock(&engine.get()?.queues).lent;
        let place = lent.iter().position(|lent| ptr::eq(&raw const **lent, event));
        lent.swap_remove(place.ok_or_else(|| error!(Invalid, "the event is not on loan"))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_ee_wait(engine: Handle<Engine>, mut event: Out<Event>) -> Status {
    guard("ucc_ee_wait", || {
        let (engine, event) = (engine.get()?, event.get("the event")?);
        let mut queues = lock(&engine.queues);
        loop {
            if let Some(oldest) = queues.events.pop_front() {
                event.write(oldest);
                return Ok(());
            }
            queues = engine.announced.wait(queues).unwrap_or_else(PoisonError::into_inner);
        }
    })
}
