"""Names the columns of what `token_statistics` takes and gives. x is a row's logits, m their maximum, c the token."""

# A plan has a row for each row of logits to read. It is float32, so that one copy takes it to a device.
ROW = 0  # of the logits
PLACE = 1  # of the row's token, among the flattened tokens
TEMPERATURE = 2  # 0 is greedy, for which TAIL and LIKELIEST are 1
ARRIVALS = 3  # 0. The Triton kernel counts a row's finished programs here, and puts it back
PLAN_COLUMNS = 4

ENTROPY = 0  # of softmax(x), in nats
LOG_PROBABILITY = 1  # of c, under softmax(x)
GAP = 2  # m - x[c]
PEAK = 3  # m
TAIL = 4  # under softmax(x / temperature): the mass of less likely tokens, and half that of equally likely ones
LIKELIEST = 5  # the highest probability there
TOKEN = 6  # c itself, so that one copy brings everything back
COLUMNS = 7

TILE = 1024  # logits that the Triton kernel sums at once
SUMS = 5  # that it leaves for each tile: m, Z, S, the tempered Z and its tail
