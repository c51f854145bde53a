//! `ucc_context_h`: creating, progressing, querying and destroying a context.

use plenum::raw::Status;
use plenum_config::OnError;

use crate::{
    abi::{self, ContextAttr, ContextParams},
    config::ContextConfig,
    handle::{Class, Handle, Object, lock},
    library::{Contexts, Library},
    params::{Client, create_context},
    pointers::{In, InOut, Out},
    status::{create, guard},
};

/// No collective needs a work buffer, but OpenSHMEM allocates this many longs, and fails on zero.
const WORK_BUFFER_LONGS: u64 = 1;

pub(crate) struct Context {
    pub(crate) core: plenum::Context,
    pub(crate) client: Client,
    /// Whether the job must end if this rank cannot make a team, which an MPI would not tell the others.
    pub(crate) needs_its_teams: bool,
    /// The open contexts of its library, itself among them.
    siblings: Contexts,
    r#type: u32,
    /// The `ctx_addr` attribute: the process id and the rank. It only has to be unique.
    address: [u64; 2],
}

impl Object for Context {
    const CLASS: Class = Class::Context;
}

#[unsafe(no_mangle)]
extern "C" fn ucc_context_create(
    library: Handle<Library>,
    params: In<ContextParams>,
    config: Handle<ContextConfig>,
    mut context: Out<Handle<Context>>,
) -> Status {
    create("ucc_context_create", || {
        let (library, context) = (library.get()?, context.get("context")?);
        let settings = lock(&config.get()?.0).clone();
        let returns_errors = settings.on_error == OnError::Return;
        let (core, client, r#type) =
            create_context(&params, &library.core, library.thread_mode, settings)?;
        let handle = context.write(Handle::new(Context {
            core: core.clone(),
            needs_its_teams: client.caller.falls_back_alone() && !returns_errors,
            client,
            siblings: library.contexts.clone(),
            r#type,
            address: [std::process::id().into(), core.rank() as u64],
        }));
        lock(&library.contexts).insert(handle.address(), core);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_context_progress(context: Handle<Context>) -> Status {
    guard("ucc_context_progress", || context.get().map(|context| context.core.progress()))
}

#[unsafe(no_mangle)]
extern "C" fn ucc_context_get_attr(
    context: Handle<Context>,
    mut attr: InOut<ContextAttr>,
) -> Status {
    guard("ucc_context_get_attr", || {
        let (Context { r#type, address, .. }, attr) = (context.get()?, attr.get("attr")?);
        let mask = attr.mask;
        attr.r#type.set_if(mask, abi::CONTEXT_ATTR_FIELD_TYPE, *r#type);
        attr.sync_type.set_if(mask, abi::CONTEXT_ATTR_FIELD_SYNC_TYPE, abi::NO_SYNC_COLLECTIVES);
        attr.ctx_addr.set_if(mask, abi::CONTEXT_ATTR_FIELD_CTX_ADDR, address.as_ptr().cast());
        attr.ctx_addr_len.set_if(mask, abi::CONTEXT_ATTR_FIELD_CTX_ADDR_LEN, size_of_val(address));
        let work_buffer = &mut attr.global_work_buffer_size;
        work_buffer.set_if(mask, abi::CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE, WORK_BUFFER_LONGS);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_context_destroy(handle: Handle<Context>) -> Status {
    guard("ucc_context_destroy", || {
        let context = handle.get()?;
        context.core.close()?;
        lock(&context.siblings).remove(&handle.address());
        handle.destroy()
    })
}
