"""The largest data that robfed takes. They also bound what a hostile peer can make us allocate."""

MAX_ROWS = 100_000_000
MAX_COLUMNS = 50_000
MAX_CELLS = 2_000_000_000
MAX_CLASSES = 1_000
MAX_CATEGORIES = 10_000  # in one column at one site
MAX_SITE_CATEGORIES = 50_000  # over all of one site's columns
MAX_NAME_LENGTH = 500  # of a column, a class or a category
MAX_WIDTH = 2**24  # features after encoding
MAX_WEIGHTS = 2**26  # features times classes
MAX_MAGNITUDE = 1e30  # of a cell; still finite in float32
