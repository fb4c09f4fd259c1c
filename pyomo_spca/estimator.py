"""The scikit-learn estimator. It needs the extra ``pyomo_spca[estimator]``."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from pyomo_spca.analysis.components import Labels, read_exclusions, solve_components
from pyomo_spca.core.common.arrays import Floats
from pyomo_spca.core.common.options import Settings
from pyomo_spca.core.inputs.matrices import read_matrix
from pyomo_spca.core.inputs.scores import aligned_rows, scores, sums_of_squares
from pyomo_spca.core.inputs.tables import column_labels, read_features
from pyomo_spca.result import Mode

_ACCEPTED: dict[str, Any] = {
    "accept_sparse": ("csr", "csc"),
    "dtype": (np.float64, np.float32),
    "ensure_all_finite": False,
}


class OptimalSparsePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Sparse PCA with at most k features in each component, and a proof for each.

    Every component is proven optimal given the earlier ones, or with `joint`, the whole set. Like
    ``PCA``, the estimator centres the data, also when it is sparse, and equals ``PCA`` when k is
    the number of features. The parameters are those of :func:`~pyomo_spca.sparse_components`.

    Parameters
    ----------
    n_components : int, optional
        The default is one for each k given.
    k : int or list of int
        The most features in a component: one number for all, or one for each.
    mode : {"adjusted", "deflation", "orthogonal", "disjoint", "shared"}
        What a component must respect of the others.
    joint : bool
        Choose orthogonal or disjoint components together. `result_` has the set's certificate.
    standardize : bool
        Also divide each feature by its standard deviation.
    nonnegative : bool
        Allow no negative loading.
    forced, excluded : list or dict, optional
        Column names, or positions if the data has no names. A dict gives them by component.
    time_limit : float, optional
        Seconds for a fit. If they run out first, it warns with ``ConvergenceWarning``.
    rel_gap, abs_gap : float, optional
        A component is optimal once its bound is within either.
    threads : int, optional
        How many cores a long search uses.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        Unit loading vectors, each with its entry of largest magnitude positive.
    explained_variance_ : array of shape (n_components,)
        Adjusted for overlap as by Zou, Hastie and Tibshirani, so that it may be summed.
    explained_variance_ratio_ : array of shape (n_components,)
        The same, over the sum of all features' variances.
    objective_ : array of shape (n_components,)
        What each component maximised given the earlier ones. The arrays ``bound_``, ``gap_`` and
        ``status_`` hold its certificate.
    total_bound_ : float
        No components under the same options have a larger sum of `explained_variance_`.
    mean_, scale_ : arrays of shape (n_features,)
        What is subtracted from each feature, and what it is then divided by.
    result_ : SparseComponentsResult
        The labelled result, for printing and plotting.
    n_components_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> wine = load_wine(as_frame=True).data
    >>> model = OptimalSparsePCA(n_components=2, k=3, standardize=True).fit(wine)
    >>> model.result_.supports[0]
    ['total_phenols', 'flavanoids', 'od280/od315_of_diluted_wines']
    >>> model.transform(wine).shape
    (178, 2)
    """

    #: For estimators that were pickled without it.
    joint = False

    def __init__(
        self,
        n_components: int | None = None,
        *,
        k: int | Iterable[int] = 5,
        mode: Mode = "adjusted",
        joint: bool = False,
        standardize: bool = False,
        nonnegative: bool = False,
        forced: Labels = None,
        excluded: Labels = None,
        time_limit: float | None = None,
        rel_gap: float | None = None,
        abs_gap: float | None = None,
        threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.k = k
        self.mode = mode
        self.joint = joint
        self.standardize = standardize
        self.nonnegative = nonnegative
        self.forced = forced
        self.excluded = excluded
        self.time_limit = time_limit
        self.rel_gap = rel_gap
        self.abs_gap = abs_gap
        self.threads = threads

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> OptimalSparsePCA:
        """Find the components of X, each of whose rows counts `sample_weight` times.

        y is ignored.
        """
        settings = Settings.read(self.time_limit, self.rel_gap, self.abs_gap, self.threads)
        excluded, unused = read_exclusions(self.excluded)
        X = self._validated(X, ensure_min_samples=2)
        matrix = read_matrix(
            data=X, standardize=self.standardize, weights=sample_weight, unused=unused
        )
        result = solve_components(
            matrix,
            *(self.k, self.n_components, self.mode, self.joint),
            *(self.nonnegative, self.forced, excluded),
            settings,
        )
        if settings.clock.interrupted:
            raise KeyboardInterrupt  # Or a grid search would go on to its next fit.
        self.result_ = result
        assert matrix.centring is not None
        self.mean_, self.scale_ = matrix.centring
        self.components_ = result.loadings
        self.n_components_ = self._n_features_out = len(result)
        self.explained_variance_ = result.adjusted_variances
        self.explained_variance_ratio_ = np.nan_to_num(result.adjusted_ratios)
        self.objective_ = np.array([component.variance for component in result])
        self.bound_ = np.array([component.bound for component in result])
        self.gap_ = np.array([component.gap for component in result])
        self.status_ = np.array([component.status for component in result])
        self.total_bound_ = result.total_bound
        if result.status != "optimal":
            warnings.warn(
                f"time_limit ran out with a gap of up to {self.gap_.max():.2%}; see gap_",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def transform(self, X: Any) -> Floats:
        """Return the scores: the centred and scaled rows of X, times the loadings."""
        check_is_fitted(self)
        X = self._rows(X)
        return scores(X, self.mean_, self.scale_, self.components_)

    def inverse_transform(self, X: Any) -> Floats:
        """Return the rows nearest to the mean that have the scores X.

        A round trip projects on the span of the loadings, whether or not they are orthogonal.
        """
        check_is_fitted(self)
        X = check_array(X, dtype=np.float64)
        if X.shape[1] != self.n_components_:
            raise ValueError(f"X has {X.shape[1]} scores a row, not {self.n_components_}")
        rows: Floats = X @ np.linalg.pinv(self.components_).T * self.scale_ + self.mean_
        return rows

    def score(self, X: Any, y: Any = None) -> float:
        """Return the fraction of X's sum of squares about `mean_` that a round trip keeps."""
        check_is_fitted(self)
        X = self._rows(X)
        span = np.linalg.pinv(self.components_)
        projected = scores(X, self.mean_, self.scale_, self.components_)
        kept = np.vdot(projected @ (span.T @ span), projected)
        total = (sums_of_squares(X, self.mean_) / self.scale_**2).sum()
        return float(kept / total) if total else 1.0

    def _validated(self, X: Any, **options: Any) -> Any:
        # A data frame goes to our reader as it is, because our errors name the column.
        if column_labels(X) is None:
            return validate_data(self, X, **options, **_ACCEPTED)
        return validate_data(self, X, skip_check_array=True, **options)

    def _rows(self, X: Any) -> Any:
        """Return X with the fitted columns. scikit-learn checks only labels that are text."""
        labels, unused = self.result_[0].features, read_exclusions(self.excluded)[1]
        is_needed = np.ones(len(labels), bool)
        is_needed[read_features(labels, unused, "excluded")] = False
        return aligned_rows(self._validated(X, reset=False), labels, is_needed)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
