"""What each shared parameter means, for docstrings, `--help` and the errors of a config.

The entries are in NumPy's style. An entry's first paragraph holds for every interface, so what is
true of Python alone goes on its type line or in a second paragraph.
"""

DATA = """
data : array, sparse matrix, table or path
    The rows. A path names a CSV, Parquet, Excel or Stata file, a Parquet folder, or a glob.
target : array, column name or formula
    The outcome, or a formula such as "low ~ age + C(race)". Fractions from 0 to 1 are shares of
    `trials`, or without them soft labels.
counts : array or column name
    Frequencies: a count of 3 stands for the row three times.
weights : array or column name
    Sampling weights, whose scale does not matter. Standard errors are then robust.
trials : array, column name or int
    The attempts, of which the target is the number or the share of successes.
offset : array or column name
    Added to the score of a two-class or ordinal model.
groups : array or column name
    Each row's matched set or choice, for the conditional likelihood or another of groups.
class_weight : "balanced" or mapping from label to float
    A weight for each class, or "balanced" for equal totals. It weights the fit, and no evaluation.
intercept : bool
    Whether to fit an intercept. By default there is one.
positive : label
    The class to model, of two. By default, the last.
reference : label
    The baseline class, of three or more. By default, the last.
missing : {"error", "drop"}
    Whether to refuse incomplete rows, which is the default, or to drop and count them.
memory_limit : str or int
    The size, such as "500MB", past which files are streamed. By default, half of the free memory.
distributed : bool
    Whether each process of a job holds a share of the rows.
encoding : str
    The text encoding of a CSV file, such as "cp1252", if it is not UTF-8.
decimal : str
    The decimal mark, if it is not a point.
thousands : str
    The mark between thousands, if there is one.
skip : int or list of int
    How many lines stand above the header, or a list of lines such as [1,2], counted from 0.
header : bool
    Whether a file's first row holds the names. Without them, the columns are x0, x1, ... By
    default it does, and one that looks like data is an error.
sheet : str
    The worksheet to read. By default, the first.
na_values : list
    Further values that count as missing, such as -999 or "NA".
"""

MODEL = """
likelihood : str, function or Likelihood
    The model: "ordinal", "conditional", "probit" or "cloglog". By default it is logistic:
    "zero_one" (or "plus_minus") for two classes, and "multinomial" for more.

    For a model of your own, give a JAX function `row(score, label)` or a `Likelihood`.
penalty : float
    The strength of the elastic net, which is added to the mean loss. By default 0.
l1_ratio : float
    The mix of the penalty: from 0 for ridge, the default, to 1 for the lasso.
penalty_factor : array, or mapping from column or term to float
    A multiplier of the penalty for each term, in order or by name. With 0 a term is unpenalised.
standardize : bool
    Whether the penalty acts on each coefficient times its column's standard deviation, and so
    ignores units. By default it does.
firth : bool
    Whether to use Firth's (1993) bias reduction, which is finite under separation.
prior : function
    A JAX function from the coefficients to their log density. The fit is the posterior mode.
"""

SOLVER = """
solver : str, or Optax transform or factory
    The method: "auto" (the default), "newton", "lbfgs" or "gradient".

    It may also be a transform, such as `optax.adam(0.01)`, or `optax.adam` with a `learning_rate`.
learning_rate : float
    The step size of the gradient solver or an Optax optimiser. The gradient solver's default is
    one over a bound on the curvature.
init : array, (coef, intercept) or an earlier result
    The coefficients to start from, one for each term.
tol : float
    The error in the scores at which to stop. By default 1e-9, or 1e-7 along a path of penalties.

    For `solve` in float32 it is 1e-5.
max_steps : int
    The most steps to take. By default 200 for "newton", 10,000 for "gradient", and else 1,000.
batch_size : int
    The rows in each minibatch of the gradient solver or an Optax optimiser. By default, all.
seed : int
    The seed of any minibatches, folds and resamples. By default 0.
trace : bool
    Whether to record the objective, the gradient's norm and the passes over the data at each step.
stop_early : bool
    Whether to stop on convergence, before `max_steps`. By default it does.
"""

ANALYSIS = """
penalties : int or list of float
    The penalties to try, or how many to space evenly in their logarithm. By default 50.
folds : int, array or column name
    A number of stratified folds, or each row's fold.
cov : {"model", "hc0", "hc1", "hc2", "hc3"}
    Model-based or robust standard errors. By default "model", or "hc0" under weights or soft
    labels.
cluster : array or column name, or a list of two
    Each row's cluster, for cluster-robust errors. A bootstrap then resamples whole clusters.
level : float
    The coverage of the intervals. By default 0.95.
at : mapping from variable to values, or names
    Values to set in every row, in each combination. A name alone stands for all the variable's
    levels, or for 50 steps over its range.
by : array or column name, or a list of them
    The subgroups within which to take the means.
variables : names, or mapping from variable to values
    Whose effects to give, by default all. Any values given are compared, the baseline first.
scale : {"difference", "ratio", "odds_ratio"}
    How to compare mean probabilities: by default, in differences and slopes. A ratio for a number
    is that of a rise of 1.
precision : float
    Choose a threshold that has this precision on new data.
recall : float
    Choose a threshold that has this recall on new data.
costs : (float, float), or mapping with the keys "false_positive" and "false_negative"
    Choose the cheapest threshold, given the costs of a false positive and of a false negative.
confidence : float or None
    The probability that the precision or recall holds on new data. By default 0.95.

    With None, it need only hold on the rows that are given.
resume : bool
    Whether to run only what `out` lacks: after an interruption, or for more seeds, grid points,
    models or solvers. Any other change is refused.
shard : "I/N" or (int, int)
    Run only part I of N, counted from 0. The parts' folders can then be merged.
"""

ARRAYS = """
X : array of shape (n, d)
    The rows, with a column for each coefficient.
w : array of shape (d,)
    The coefficients.
W : array of shape (K - 1, d)
    The coefficients of each class but the last, whose score is 0.
theta : (w, cuts)
    The d coefficients, and the K - 1 rising cuts.
score : scalar array
    The row's linear predictor, z = w.x.
mask : array of bool, shaped like the labels
    False for the rows that only pad a group.
n_classes : int
    How many classes there are, for a multinomial or an ordinal likelihood.
"""
