"""The constants that trade one cost against another. None of them changes an optimum.

Each names the jobs of `experiments/benchmarks` that it was set on, with two cores.
"""

# Passes over the rows: "small", "medium", "tall" and "bootstrap".
CHUNK_CELLS = 2**17  # scores in one call of the compiled row, which costs 20 µs when empty
BLOCK_CELLS = 2**19  # of X in a block, which should stay in cache between its two products
CACHE_CELLS = 2**17  # of a block, that are centred, weighted and squared together
VIEWED_CELLS = 2**18  # past this, X is read in place if its type and order allow
COPIED_CELLS = 2**21  # up to here X is copied once, centred; a sample's limit is 16 times this
THREAD_CELLS = 2**20  # below this, waking a thread costs more than it saves
TALL_CELLS, TALL_COLUMNS = 2**25, 384  # more cells in fewer columns repay a compiled pass: "tall"
DEVICE_CELLS = 2**18  # fewer stay on the host; not measured on an accelerator

# Smooth fits: "medium", "wide", "classes", "fashion" and "sparse".
NEWTON_WORK = 4e6  # rows times coefficients squared, up to which every step takes the Hessian
STRIDE = 7  # a sample is one row in this many, which few designs have as their period
SAMPLE_ROWS = 2048  # at least
HESSIAN_ROWS = 16  # in a sample, for each coefficient, if it is to give a Hessian
RIDGE_BLOCK_ROWS = 3  # or only a block for each class, which a ridge keeps well conditioned
AMPLE_ROWS = 48  # and if it is also to give a start, or a second Hessian
FULL_HESSIAN = 1500  # multinomial coefficients; past this, there is one block for each class
CHEAP_HESSIAN = 3  # passes; past this, a multinomial ridge fit tries those blocks first
HESSIAN_CELLS = 2**24  # in any Hessian; past this, only its diagonal is taken
COSTLY_HESSIAN = 100  # passes; a ridge fit then tries the diagonal first
SHORT_HISTORY = 20_000  # coefficients, past which 30 L-BFGS pairs cost more than a pass

# Many levels, and separation: "separated-levels", "complete", "quasi" and "complete-classes".
SPARSE_GRAM = 256  # unpenalised coefficients, from which eliminating levels beats a dense Hessian
SPARSE_ENTRIES = 6  # in a row, at most, beside its columns that are mostly full
WORKING_ROWS = 6  # for each coefficient, in the rows that separation is first sought in

# Groups: "conditional".
GROUP_CELLS = 2**12  # scores in one call of a compiled group function
GROUP_WIDTH = 4  # a row's share of that function's work, in the inputs of a single row's
PADDING_CELLS = 2**15  # that take about as long, over a fit, as compiling for one more size
SAMPLE_GROUPS = 32  # at least

# The lasso and paths: "tall-path", "wide-path", "ridge-path" and "lasso-cv".
ALL_COLUMNS = 256  # coefficients; up to here, choosing among them saves nothing
ACTIVE_COEFFICIENTS = 2048  # in a lasso's Hessian; half as many with a ridge, which helps L-BFGS
RIDGE_PATH = 600  # coefficients; past this, L-BFGS beats a factorisation for each penalty
SPAN_RATIO = 2  # columns for each row, from which a ridge is fitted in the rows' span
SPAN_ROWS, SPARSE_SPAN_ROWS = 1200, 200  # at most; up to three times that for a path, or classes
PATH_SCORES, WIDE_PATH_FITS = 10, 4  # that share a pass: over X itself, and over copied columns
PENALTY_RANGE = 16  # the ratio of penalties that one group may span
STALE_HESSIAN = 0.15  # a change in the scores that calls for a new one

# The lasso without a formed Hessian: "sparse-path", "classes-lasso" and "classes-path".
FORMED_HESSIAN = 300  # coefficients, of sparse rows or several classes; past this, products win
STALE_CURVATURE = 0.02  # a change in the scores that calls for new curvatures
THREAD_PRODUCT = 2e5  # rough nanoseconds of a pass, from which its product repays a thread

# Many fits: "bootstrap" and "sweep".
MOST_FITS, MOST_REFITS = 128, 256  # that share a pass: under `vmap`, and on the host
STACK_CELLS = 2**17  # of the small data sets that share a pass: "simulation"
BATCH_CELLS = 2**23  # that they may hold together, unless X itself is larger
