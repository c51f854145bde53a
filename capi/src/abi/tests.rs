//! Rust's view of the API as C assertions, compiled against our headers and the reference's.

use std::{fmt::Display, fs, mem::offset_of, path::Path, process::Command};

use plenum::{Datatype, ErrorKind, Kind, Op};
use plenum_components::Memory;
use plenum_config as settings;
use plenum_tests::{Install, in_repository, output_of};

use crate::abi::*;

#[derive(Default)]
struct Assertions(String);

impl Assertions {
    fn equal(&mut self, c: impl Display, rust: impl Display) {
        self.0 += &format!("_Static_assert(({c}) == ({rust}), \"{c} is {rust} in Rust\");\n");
    }

    fn field<S, F>(&mut self, c: &str, name: &str, offset: usize, _: fn(&S) -> *const F) {
        let name = name.trim_start_matches("r#");
        self.equal(format!("offsetof({c}, {name})"), offset);
        self.equal(format!("sizeof((({c} *)0)->{name})"), size_of::<F>());
    }

    /// Asserts that `prefix` and the name of each variant is the constant `value` of its number.
    fn names<T: Display>(&mut self, prefix: &str, variant: fn(u8) -> Option<T>, value: &str) {
        for (number, name) in (0..).map_while(variant).enumerate() {
            self.equal(format!("{prefix}{name}").to_uppercase(), format!("{value}({number})"));
        }
    }
}

fn constants(c: &mut Assertions) {
    // Their definitions are valid C too, so none can be forgotten here.
    for definition in include_str!("constants.rs").split("const ").skip(1) {
        let words: Vec<_> = definition.split([':', '=', ';']).collect();
        c.equal(format!("UCC_{}", words[0]), words[2]);
    }
    c.names("UCC_COLL_TYPE_", |bit| Kind::IN_UCC.get(usize::from(bit)), "UCC_BIT");
    c.names("UCC_DT_", Datatype::from_repr, "UCC_PREDEFINED_DT");
    c.names("UCC_OP_", Op::from_repr, "");
    c.names("UCC_MEMORY_TYPE_", Memory::from_repr, "");
    for (name, status) in [
        ("OK", Status::OK),
        ("INPROGRESS", Status::IN_PROGRESS),
        ("OPERATION_INITIALIZED", Status::INITIALIZED),
        ("ERR_NOT_SUPPORTED", ErrorKind::Unsupported.into()),
        ("ERR_INVALID_PARAM", ErrorKind::Invalid.into()),
        ("ERR_NO_MEMORY", ErrorKind::NoMemory.into()),
        ("ERR_NO_RESOURCE", ErrorKind::NoResource.into()),
        ("ERR_NO_MESSAGE", ErrorKind::Transport.into()),
        ("ERR_NOT_FOUND", ErrorKind::NotFound.into()),
        ("ERR_TIMED_OUT", ErrorKind::TimedOut.into()),
    ] {
        c.equal(format!("UCC_{name}"), status.0);
    }
    c.equal("UCC_CONFIG_PRINT_CONFIG", settings::PRINT_CONFIG);
    c.equal("UCC_CONFIG_PRINT_HEADER", settings::PRINT_HEADER);
    c.equal("UCC_CONFIG_PRINT_DOC", settings::PRINT_DOC);
    c.equal("UCC_CONFIG_PRINT_HIDDEN", settings::PRINT_HIDDEN);
}

fn layouts(c: &mut Assertions) {
    macro_rules! fields {
        ($rust:ty = $c:literal: $($field:ident)*) => {$(
            c.field($c, stringify!($field), offset_of!($rust, $field), |s: &$rust| &raw const s.$field);
        )*};
    }
    macro_rules! structs {
        ($($rust:ty = $c:literal: $($field:ident)*;)*) => {$(
            c.equal(concat!("sizeof(", $c, ")"), size_of::<$rust>());
            fields!($rust = $c: $($field)*);
        )*};
    }
    structs! {
        ReduceCbParams = "ucc_reduce_cb_params_t": mask src1 src2 dst n_vectors count stride dt cb_ctx;
        GenericDtOps = "ucc_generic_dt_ops_t": mask flags contig_size reduce;
        Reduce = "__typeof__(((ucc_generic_dt_ops_t *)0)->reduce)": cb cb_ctx;
        LibAttr = "ucc_lib_params_t": mask thread_mode;
        LibAttr = "ucc_lib_attr_t": mask thread_mode coll_types reduction_types sync_type;
        OobColl = "ucc_oob_coll_t": allgather req_test req_free coll_info n_oob_eps oob_ep;
        MemMap = "ucc_mem_map_t": address len;
        WholeCollArgs = "ucc_coll_args_t": dst_memh;
        MemMapParams = "ucc_mem_map_params_t": segments n_segments;
        ContextParams = "ucc_context_params_t": mask r#type oob mem_params;
        ContextAttr = "ucc_context_attr_t":
            mask r#type sync_type ctx_addr ctx_addr_len global_work_buffer_size;
        EpMapStrided = "struct ucc_ep_map_strided": start stride;
        EpMapArray = "struct ucc_ep_map_array": map elem_size;
        EpMapCb = "struct ucc_ep_map_cb": cb cb_ctx;
        EpMap = "ucc_ep_map_t": r#type ep_num;
        TeamParams = "ucc_team_params_t": mask ep ep_list ep_range team_size oob ep_map id;
        TeamAttr = "ucc_team_attr_t":
            mask ordering outstanding_colls ep ep_range sync_type mem_params size eps;
        BufferInfo = "ucc_coll_buffer_info_t": buffer count datatype mem_type;
        BufferInfoV = "ucc_coll_buffer_info_v_t": buffer counts displacements datatype mem_type;
        CollCallback = "ucc_coll_callback_t": cb data;
        ActiveSet = "__typeof__(((ucc_coll_args_t *)0)->active_set)": start stride size;
        EeParams = "ucc_ee_params_t": ee_type;
        Event = "ucc_ev_t": ev_type ev_context ev_context_size req;
    }
    fields!(CollArgs = "ucc_coll_args_t": mask coll_type src dst op flags root tag cb timeout active_set);
    c.equal("offsetof(ucc_coll_args_t, src_memh)", size_of::<CollArgs>());
    c.equal("offsetof(ucc_ep_map_t, strided)", offset_of!(EpMap, form));
}

fn assert_agrees_with(include: &Path) {
    let mut c = Assertions("#include <ucc/api/ucc.h>\n".into());
    constants(&mut c);
    layouts(&mut c);
    assert!(c.0.lines().count() > 300, "{}", c.0);
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("abi.c");
    fs::write(&source, c.0).unwrap();
    output_of(Command::new("cc").args(["-fsyntax-only", "-I"]).args([include, &source]));
}

#[test]
fn rust_agrees_with_our_headers() {
    assert_agrees_with(&in_repository("capi/include"));
}

#[test]
fn rust_agrees_with_the_reference_headers() {
    let Some(reference) = Install::reference() else { return };
    assert_agrees_with(&reference.headers());
}
