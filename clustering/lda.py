"""Fits latent Dirichlet allocation (LDA) with gensim, whose loop over documents is replaced by compiled code."""

import math

import numba
import numpy as np
from gensim.models import LdaModel
from scipy import sparse

# The number of passes is this over the number of documents: a small catalogue needs many, and a large one only one.
_DOCUMENT_VISITS = 30_000
_MAX_PASSES = 40
_DOCUMENTS_PER_UPDATE = 4_000  # The topics are updated after each mini-batch of this size.
_START_SHAPE = 100.0  # As in gensim, a document's topic weights start as Gamma draws of this shape, with mean 1.
_EPSILON = 2.0**-52  # This is added to a word's probability, so that nothing is divided by 0.


class Topics(LdaModel):
    """An LDA topic model (Blei, Ng and Jordan, 2003), fitted by online variational Bayes (Hoffman et al., 2010).

    Each topic k is a distribution beta_k over words, and each document d mixes the topics in proportions theta_d:

        P(word w | document d) = sum_k theta_dk * beta_kw,    theta_d ~ Dirichlet(alpha)

    The corpus that gensim gets is a list of row numbers, which `inference` looks up in the matrix of word counts.
    """

    def __init__(self, counts: sparse.csr_matrix, count: int, seed: int) -> None:
        """Fit `count` topics to the word `counts`, which have shape (documents, terms)."""
        self._counts = counts
        document_count, term_count = counts.shape
        # The documents are shuffled, or the topics would follow the order in which the file is sorted.
        corpus = np.random.default_rng(seed).permutation(document_count).tolist()
        super().__init__(
            corpus,
            num_topics=count,
            id2word={column: str(column) for column in range(term_count)},
            passes=int(np.clip(_DOCUMENT_VISITS // document_count, 1, _MAX_PASSES)),
            chunksize=_DOCUMENTS_PER_UPDATE,
            eval_every=None,
            random_state=seed,
            dtype=np.float64,
        )

    def inference(self, chunk: list[int], collect_sstats: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Run LDA's E-step for gensim, on the documents whose row numbers are in `chunk`.

        Return their topic weights, shape (documents, topics), and the expected count of each term in each topic, shape
        (topics, terms). The counts are returned whatever `collect_sstats` says.
        """
        weights = self.random_state.gamma(_START_SHAPE, 1 / _START_SHAPE, (len(chunk), self.num_topics))
        statistics = self._fit_weights(self._counts[chunk], weights)
        return weights, statistics.T * self.expElogbeta

    def strongest(self, counts: sparse.csr_matrix) -> np.ndarray:
        """Return the number of each document's strongest topic, from word `counts` of shape (documents, terms).

        The inference starts from equal weights, not random ones, so that the same text always gets the same topic.
        """
        weights = np.ones((counts.shape[0], self.num_topics))
        self._fit_weights(counts, weights)
        return weights.argmax(axis=1)

    def _fit_weights(self, counts: sparse.csr_matrix, weights: np.ndarray) -> np.ndarray:
        """Fit the documents' topic `weights`, shape (documents, topics), to their word `counts`, in place.

        Return the statistics from which gensim updates the topics, shape (terms, topics).
        """
        term_topics = np.ascontiguousarray(self.expElogbeta.T)
        documents = (counts.indptr.astype(np.int64), counts.indices.astype(np.int64), counts.data)
        statistics = np.zeros_like(term_topics)
        scratch = np.empty((2, self.num_topics))
        _e_step(documents, term_topics, self.alpha, self.iterations, self.gamma_threshold, weights, statistics, scratch)
        return statistics


@numba.njit(error_model="numpy")
def _exp_digamma(x: float) -> float:
    """Return exp(digamma(x)) for x > 0, by digamma's asymptotic series."""
    # The series is accurate from 8 on. To get there, use digamma(x) = digamma(x + 2) - 1/x - 1/(x + 1).
    shift = 0.0
    while x < 8.0:
        shift += (2.0 * x + 1.0) / (x * (x + 1.0))
        x += 2.0
    y = 1.0 / (x * x)
    series = y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y * (1 / 240 - y / 132))))
    return x * math.exp(-shift - 0.5 / x - series)


# This is not cached on disk: it compiles in a second, and a run caches the clusters themselves.
@numba.njit(error_model="numpy", nogil=True)
def _e_step(
    documents: tuple,
    term_topics: np.ndarray,
    prior: np.ndarray,
    iterations: int,
    tolerance: float,
    weights: np.ndarray,
    statistics: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fit each document's topic `weights` in place, by the E-step of online LDA (Hoffman, Blei and Bach, 2010).

    With n_w the count of term w in the document, and gamma its weights, these steps repeat until gamma converges:

        theta_k = exp(digamma(gamma_k) - digamma(sum(gamma)))
        p_w     = sum_k theta_k * beta_wk
        gamma_k = alpha_k + theta_k * sum_w n_w * beta_wk / p_w

    Args:
        documents: The `indptr`, `indices` and `data` of a CSR matrix of word counts, shape (documents, terms).
        term_topics: The values beta_wk = exp(E[ln P(term w | topic k)]), shape (terms, topics).
        prior: The Dirichlet prior alpha, shape (topics,).
        iterations: The most updates that a document gets.
        tolerance: A document has converged once its weights change by less than this on average.
        weights: The starting values of gamma, shape (documents, topics), which are overwritten.
        statistics: An array of shape (terms, topics), to which each document's final n_w * theta_k / p_w is added.
        scratch: Working memory of shape (2, topics).
    """
    row_starts, terms, counts = documents
    topic_count = term_topics.shape[1]
    theta = scratch[0]
    sums_over_terms = scratch[1]
    for document in range(len(weights)):
        gamma = weights[document]
        change = math.inf
        for iteration in range(iterations + 1):
            is_last = iteration == iterations or change < tolerance * topic_count
            scale = 1.0 / _exp_digamma(gamma.sum())
            for topic in range(topic_count):
                theta[topic] = scale * _exp_digamma(gamma[topic])
                sums_over_terms[topic] = 0.0
            for entry in range(row_starts[document], row_starts[document + 1]):
                term = terms[entry]
                beta = term_topics[term]
                probability = _EPSILON
                for topic in range(topic_count):
                    probability += theta[topic] * beta[topic]
                ratio = counts[entry] / probability
                for topic in range(topic_count):
                    sums_over_terms[topic] += ratio * beta[topic]
                if is_last:
                    for topic in range(topic_count):
                        statistics[term, topic] += ratio * theta[topic]
            if is_last:
                break
            change = 0.0
            for topic in range(topic_count):
                updated = prior[topic] + theta[topic] * sums_over_terms[topic]
                change += abs(updated - gamma[topic])
                gamma[topic] = updated
