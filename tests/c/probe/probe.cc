// Prints all that a compiled program takes from the headers. C++ gives every type a name to compare, prototypes too.
// The test writes names.inc: a CONSTANT, TYPE or FUNCTION line for each name that the headers declare.
#include <cstddef>
#include <iostream>
#include <typeinfo>
#include <ucc/api/ucc.h>

#define CONSTANT(id) std::cout << #id " = " << (id) << ", " << typeid(id).name() << '\n'
#define TYPE(id) std::cout << #id ": " << typeid(id).name() << layout<id>() << '\n'
#define FUNCTION(id) std::cout << #id ": " << typeid(decltype(id)).name() << '\n'
#define FIELD(path) \
    std::cout << typeid(T).name() << "." #path " at " << offsetof(T, path) << ": " << typeid(((T *)0)->path).name() << '\n'

template <class T> std::string layout()
{
    return ", size " + std::to_string(sizeof(T)) + ", alignment " + std::to_string(alignof(T));
}

// Only to let `typeid` name it: both sets of headers leave this type opaque.
struct ucc_dt_generic {};

int main()
{
#include "names.inc"
    CONSTANT(UCC_BIT(40));
    CONSTANT(UCC_MASK(40));
    CONSTANT(UCC_PREDEFINED_DT(40));
    CONSTANT(UCC_VERSION(3, 5));

    { using T = struct ucc_reduce_cb_params; FIELD(mask); FIELD(src1); FIELD(src2); FIELD(dst); FIELD(n_vectors);
      FIELD(count); FIELD(stride); FIELD(dt); FIELD(cb_ctx); }
    { using T = struct ucc_generic_dt_ops; FIELD(mask); FIELD(flags); FIELD(contig_size); FIELD(start_pack);
      FIELD(start_unpack); FIELD(packed_size); FIELD(pack); FIELD(unpack); FIELD(finish); FIELD(reduce.cb);
      FIELD(reduce.cb_ctx); }
    { using T = struct ucc_lib_params; FIELD(mask); FIELD(thread_mode); FIELD(coll_types); FIELD(reduction_types);
      FIELD(sync_type); }
    { using T = struct ucc_lib_attr; FIELD(mask); FIELD(thread_mode); FIELD(coll_types); FIELD(reduction_types);
      FIELD(sync_type); }
    { using T = struct ucc_oob_coll; FIELD(allgather); FIELD(req_test); FIELD(req_free); FIELD(coll_info);
      FIELD(n_oob_eps); FIELD(oob_ep); }
    { using T = struct ucc_mem_map; FIELD(address); FIELD(len); }
    { using T = struct ucc_mem_map_params; FIELD(segments); FIELD(n_segments); }
    { using T = struct ucc_context_params; FIELD(mask); FIELD(type); FIELD(sync_type); FIELD(oob); FIELD(ctx_id);
      FIELD(mem_params); }
    { using T = struct ucc_context_attr; FIELD(mask); FIELD(type); FIELD(sync_type); FIELD(ctx_addr);
      FIELD(ctx_addr_len); FIELD(global_work_buffer_size); }
    { using T = struct ucc_ep_map_strided; FIELD(start); FIELD(stride); }
    { using T = struct ucc_ep_map_array; FIELD(map); FIELD(elem_size); }
    { using T = struct ucc_ep_map_cb; FIELD(cb); FIELD(cb_ctx); }
    { using T = struct ucc_ep_map_t; FIELD(type); FIELD(ep_num); FIELD(strided); FIELD(array); FIELD(cb); }
    { using T = struct ucc_team_p2p_conn; FIELD(conn_info_lookup); FIELD(conn_info_release); FIELD(conn_ctx);
      FIELD(req_test); FIELD(req_free); }
    { using T = struct ucc_team_params; FIELD(mask); FIELD(flags); FIELD(ordering); FIELD(outstanding_colls);
      FIELD(ep); FIELD(ep_list); FIELD(ep_range); FIELD(team_size); FIELD(sync_type); FIELD(oob); FIELD(p2p_conn);
      FIELD(mem_params); FIELD(ep_map); FIELD(id); }
    { using T = struct ucc_team_attr; FIELD(mask); FIELD(ordering); FIELD(outstanding_colls); FIELD(ep);
      FIELD(ep_range); FIELD(sync_type); FIELD(mem_params); FIELD(size); FIELD(eps); }
    { using T = struct ucc_coll_buffer_info; FIELD(buffer); FIELD(count); FIELD(datatype); FIELD(mem_type); }
    { using T = struct ucc_coll_buffer_info_v; FIELD(buffer); FIELD(counts); FIELD(displacements); FIELD(datatype);
      FIELD(mem_type); }
    { using T = struct ucc_coll_args; FIELD(mask); FIELD(coll_type); FIELD(src.info); FIELD(src.info_v);
      FIELD(dst.info); FIELD(dst.info_v); FIELD(op); FIELD(flags); FIELD(root); FIELD(error_type); FIELD(tag);
      FIELD(global_work_buffer); FIELD(cb); FIELD(timeout); FIELD(active_set.start); FIELD(active_set.stride);
      FIELD(active_set.size); FIELD(src_memh.local_memh); FIELD(src_memh.global_memh); FIELD(dst_memh.local_memh);
      FIELD(dst_memh.global_memh); }
    { using T = struct ucc_ee_params; FIELD(ee_type); FIELD(ee_context); FIELD(ee_context_size); }
    { using T = struct ucc_event; FIELD(ev_type); FIELD(ev_context); FIELD(ev_context_size); FIELD(req); }
    { using T = struct ucc_coll_req; FIELD(status); }
    { using T = struct ucc_coll_callback; FIELD(cb); FIELD(data); }
}
