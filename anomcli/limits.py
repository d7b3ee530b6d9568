"""Input past these limits is refused. docs/input.md and docs/formats.md list them."""

# Text
MAX_LINE_BYTES = 16 << 20
MAX_UNREAD_LINES = 1_000_000  # that are no rows or cannot be read, if they are nine in ten
MAX_JSON_DEPTH = 32  # of objects that become columns; a deeper one is a cell of text
MAX_COLUMNS = 16_384

# Inputs that are loaded whole
MAX_LOADED_CELLS = 500_000_000  # in one variable
MAX_SHEET_CELLS = 50_000_000  # up to a spreadsheet's farthest cell
MAX_DOCUMENT_BYTES = 256 << 20  # of JSON that is read as a table
MAX_SORTED_CELLS = 100_000_000  # of an input that must be put in time order
MAX_PIVOT_ROWS = 20_000_000  # of a long table that must be
MAX_JSON_BYTES = 2 << 30  # of a model or state file

# Models
MAX_VALUE = 1e150  # in training; the square of a greater one would overflow
MAX_FEATURES = 4_096
MAX_ADAPTIVE_FEATURES = 256
MAX_ADAPTIVE_CELLS = 140_000  # series × features
MAX_GROUPS = 20_000
MAX_COMPONENTS = 256
MAX_MODEL_NUMBERS = 40_000_000  # groups × components × features²
MAX_SERIES = 100_000  # in training
MAX_MEMORY_BYTES = 1 << 30  # of all those series together

# Past these, the oldest entries are evicted
MAX_UNTRAINED_SERIES = 20_000  # that a run or a state tracks besides the model's own
MAX_UNTRAINED_BYTES = 256 << 20  # of those series together
MAX_HISTORY_CELLS = 8_000_000  # of the scored samples in a state

# Options and output
MAX_TOP = 1_000_000
MAX_STEPS = 10_000_000
MAX_SQL_COLUMNS = 1_500  # that a query works on; PostgreSQL allows 1,664
MAX_SQL_BYTES = 8 << 20

BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
"""Set to 1 before NumPy loads, these hold BLAS to one thread, as the batches use the cores."""

MAX_CATEGORIES = 10_000  # values of a column of --categorical
MAX_AUTOMATIC_CATEGORIES = 250  # of one that `--categorical auto` takes
MAX_GIVEN_CATEGORIES = 100  # of a text column of --given
