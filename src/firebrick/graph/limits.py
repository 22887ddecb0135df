"""The bounds of a `.brick` file. They lie far above real models, and keep a damaged file from doing harm."""

HEADER_BYTES = 100_000_000  # safetensors' own limit
NODES = 500_000  # in all variants and blocks together
VARIANTS = 1_024
NESTING = 64  # of blocks, lists and containers, one inside another
RANK = 32
ELEMENTS = 2**48  # of one input at the top of its range, or one weight: byte offsets stay far inside int64

SIZE_TERMS = 100_000  # in the size expressions of one variant
SIZE_DEPTH = 100  # of those terms, one inside another
SIZE_FACTORS = 32  # in one product
SIZE_MAGNITUDE = 2**63 - 1  # of any value that a size expression can take
