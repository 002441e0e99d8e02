// Compiled once for each instruction set, with ISA defined as its name.
#include "attention.h"
#include "linear.h"
#include "recurrent.h"
#include "routing.h"
#include "rowwise.h"
#include "text_attention.h"

#define QUOTED(name) #name
#define NAME_OF(name) QUOTED(name)

namespace promptmill::ISA {

extern const Kernels table = {
    NAME_OF(ISA),
    {linear_kernels<Int8>(), linear_kernels<Int4>(multiply_int4_panel), linear_kernels<Grouped<Q8>>(), linear_kernels<Grouped<Q4>>(),
     linear_kernels<Grouped<Bf16>>()},
    norm, rotary, activate, store_keys_values, tile_queries, attend, attend_text, route, convolve, advance_strip,
    mask_logits, block_maxima, block_masses,
#ifdef ISA_amx
    multiply_matrices_at_peak,
#else
    multiply_at_peak,
#endif
};

}  // namespace promptmill::ISA
