// AVX-512 with int8 and bf16 dot products: Zen 4 and Sapphire Rapids onwards.
#pragma once

#include "avx512_bf16_common.h"
#include "avx512_vnni.h"
