"""The sizes and the columns of what the kernels read and write."""

DIRECTIONS = 8
LONGEST = 32  # tokens in a running mean, and so in a carry
BLOCK = 64  # tokens for each peak. With several peaks, a match in harmless fixed text cannot hide another

# A plan has a row for each chunk: its tokens among the step's, how many earlier ones its carry holds, the slots of the
# carries that it reads and writes, and the row of its first block. It writes no carry if that slot is negative.
START, COUNT, KNOWN, CARRY_IN, CARRY_OUT, FIRST_ROW = range(PLAN_COLUMNS := 6)
OFFSET, WINDOW = range(2)  # the rows of the terms: what is added to each direction's scores, and its tokens in a mean
PEAK, PLACE = range(2)  # of a block: each direction's highest mean, and the token of the chunk at which that ends
