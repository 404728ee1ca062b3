"""What the CPU that Numba compiles for can do."""

from numba.core.registry import cpu_target

_, CPU_NAME, _listed = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(feature[1:] for feature in _listed.split(",") if feature.startswith("+"))

AVX2 = "avx2" in FEATURES
AVX512 = {"avx512f", "avx512vl", "avx512bw"} <= FEATURES
# Intel's few cores with this instruction take longer over it than the code that it replaces.
INTERSECT = AVX512 and "avx512vp2intersect" in FEATURES and CPU_NAME.startswith("znver")
BYTE_COMPRESS = AVX512 and "avx512vbmi2" in FEATURES
