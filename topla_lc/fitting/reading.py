"""Learns what the text of a question says about its answer, and about whom to trust."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp

from topla_lc._util import Floats, Ints
from topla_lc.data import OPTIONS, TOPIC, fold_numbers
from topla_lc.decide.reader import Bag, QuestionReader, bag_of, chances_from, label_hashes, oddities
from topla_lc.fitting.context import FitContext
from topla_lc.fitting.examples import question_numbers, table_of
from topla_lc.fitting.shapes import likeliest
from topla_lc.fitting.splits import FOLDS
from topla_lc.pipeline.case import Case
from topla_lc.tasks import Counting, supports, with_aids

_MOST_WORDS = 20_000
_MOST_STUDENT_WEIGHTS = 500_000
_SHARE_OF_A_CONSTANT_WORD = 0.95
_FAMILIAR_SHARE = 0.99
_LEEWAY = (1.5, 1.5, 1.0, 0.9)
_LEAST_LIMITS = (0.0, 0.0, 2.0, -np.inf)
_STUDENT_RIDGE = 0.2
_SMOOTHING = 0.25
_STANDARD_ERRORS_FOR_A_STUDENT = 2.0
_TOPICS = 8
_ROWS_TO_READ_FOR_WEIGHTS = 1000


def learn_reader(training: Sequence[Case], others: Sequence[Case], context: FitContext) -> QuestionReader | None:
    """None unless cross-validation supports one. It informs every example: those of `training` out of fold."""
    has_many = len(training) >= _ROWS_TO_READ_FOR_WEIGHTS and supports(training[0].task, "weights")
    listed = {frozenset(Counting.of(example.task).student_labels) for example in (*training, *others)}
    labels = sorted(listed.pop()) if len(listed) == 1 else []
    if not (labels or has_many):
        return None
    texts = [bag_of(example.record.question or "") for example in training]
    reader = vocabulary_of(texts, min(_MOST_WORDS, _MOST_STUDENT_WEIGHTS // len(labels or "_")))
    if reader is None:
        return None
    vectors = vectors_of(reader, texts)
    folds = fold_numbers(question_numbers(training), FOLDS, np.random.default_rng(context.seed))
    targets = _targets(training, labels)
    has_several = bool((targets.sum(axis=1) > 1.5).any())
    if students := _students(vectors, targets, folds, has_several) if targets.any() else []:
        reader = replace(reader, labels=np.array(label_hashes(labels)), has_several=np.ones(1) if has_several else None)

    def inform(reader: QuestionReader) -> None:
        readers = [replace(reader, student=one) for one in students] or [reader] * FOLDS
        for example, bag, fold in zip(training, texts, folds, strict=True):
            example.inform(with_aids(example.task, features=readers[fold].features_of(bag, example.task)))

    if has_many:
        reads_options = np.ones(1) if context.options and not context.labels else None
        inform(reader := replace(reader, topics=_topics(vectors), reads_options=reads_options))
        useful = _useful(training, context)
        topics = reader.topics if TOPIC in useful else None
        reader = replace(reader, topics=topics, reads_options=reads_options if OPTIONS in useful else None)
    inform(reader)
    if not students and reader.topics is None and reader.reads_options is None:
        return None
    reader = replace(reader, student=students[-1] if students else None)
    for example in others:
        example.inform(reader.informed(example.task, example.record.question or ""))
    return reader


def _useful(examples: Sequence[Case], context: FitContext) -> tuple[str, ...]:
    """The terms that improve the whole pool's vote."""
    table = table_of(examples, context.pool, context.labels)
    if len(table.teachable()) < FOLDS:
        return ()
    return likeliest(table, table.folds(FOLDS, np.random.default_rng(context.seed)), bool(context.labels))[0].terms


def vocabulary_of(texts: Sequence[Bag], most_words: int) -> QuestionReader | None:
    """A reader that knows the most frequent words, and how a familiar text looks. None if the texts do not differ."""
    texts = list({bag.words.tobytes(): bag for bag in texts if len(bag.words)}.values())
    if len(texts) < FOLDS:
        return None
    every_word = np.concatenate([bag.words for bag in texts])
    words, word_of, counts = np.unique(every_word, return_inverse=True, return_counts=True)
    is_known = np.argsort(np.argsort(-counts, kind="stable")) < most_words
    rarity = np.log((len(texts) + 1) / counts) * (counts < _SHARE_OF_A_CONSTANT_WORD * len(texts))
    # Each text is measured as if it were new, and then the words that no other has are unknown.
    is_new, varies = (counts == 1) | ~is_known, rarity > 0
    usual = (counts[is_new].sum() + 1) / (counts[varies].sum() + 2)
    by_text = np.split(word_of, np.cumsum([len(bag.words) for bag in texts])[:-1])
    odd = [
        oddities(rarity[own[varies[own]]], is_new[own].sum(), bag.lines, usual)
        for own, bag in zip(by_text, texts, strict=True)
    ]
    limits = np.quantile(odd, _FAMILIAR_SHARE, axis=0, method="higher") * _LEEWAY
    familiar = np.append(usual, np.maximum(limits, _LEAST_LIMITS))
    rarity = np.append(rarity[is_known], np.log(len(texts) + 1))
    return QuestionReader(words[is_known].astype(np.int32), rarity.astype(np.float32), familiar)


def vectors_of(reader: QuestionReader, texts: Sequence[Bag]) -> csr_array:
    """(texts, words + 1)"""
    places, values = zip(*map(reader.vector_of, texts), strict=True)
    ends = np.cumsum([0, *map(len, places)])
    return csr_array((np.concatenate(values), np.concatenate(places), ends), shape=(len(texts), len(reader.rarity)))


def fit_student(vectors: csr_array, targets: Floats, has_several: bool = False) -> Floats:
    """(words + 1, labels): logistic regression on `targets` (texts, labels). A row of zeros is unused.

    As in Wang and Manning's NBSVM, a word is scaled for each label by its naive Bayes log-ratio. So the few words
    that tell are regularised far less than the many that do not.
    """
    from scipy.optimize import minimize

    vectors, targets = vectors[targets.any(axis=1)], targets[targets.any(axis=1)]
    back = vectors.T.tocsr()
    own, rest = (back > 0) @ targets + _SMOOTHING, (back > 0) @ (1 - targets) + _SMOOTHING * (targets.shape[1] - 1)
    scale = np.log(own / own[:-1].sum(axis=0) / (rest / rest[:-1].sum(axis=0)))
    scale[-1] = 0.5

    def loss(flat: Floats) -> tuple[float, Floats]:
        logits = vectors @ (flat.reshape(scale.shape) * scale)
        totals = np.logaddexp(0, logits) if has_several else logsumexp(logits, axis=1)
        slopes = scale * (back @ (chances_from(logits, has_several) - targets))
        surprise = totals.sum() - (logits * targets).sum()
        return surprise + _STUDENT_RIDGE * flat @ flat / 2, slopes.ravel() + _STUDENT_RIDGE * flat

    options = {"ftol": 1e-4, "maxiter": 60, "maxcor": 5}
    found = minimize(loss, np.zeros(scale.size), jac=True, method="L-BFGS-B", options=options).x
    return np.asarray(found.reshape(scale.shape) * scale, np.float16)


def _targets(examples: Sequence[Case], labels: Sequence[str]) -> Floats:
    """(examples, labels). A row with no gold answer has only zeros."""
    wanted = [Counting.of(example.task).student_targets(example.gold) if example.gold else {} for example in examples]
    return np.array([[own.get(label, 0.0) for label in labels] for own in wanted])


def _students(vectors: csr_array, targets: Floats, folds: Ints, has_several: bool) -> list[Floats]:
    """One without each fold and one on all rows, if their Brier score clearly beats that of the labels' frequencies."""
    students, gains = [], np.zeros(len(targets))
    for fold in range(FOLDS):
        held = folds == fold
        students.append(fit_student(vectors, targets * ~held[:, None], has_several))
        usual = (targets[~held].sum(axis=0) + 1) / (targets[~held].any(axis=1).sum() + targets.shape[1])
        chances = chances_from(vectors[held] @ students[-1].astype(float), has_several)
        errors = [(one - targets[held]) ** 2 for one in (usual, chances)]
        gains[held] = (errors[0] - errors[1]).sum(axis=1) * targets[held].any(axis=1)
    if gains.mean() <= _STANDARD_ERRORS_FOR_A_STUDENT * gains.std() / np.sqrt(len(gains)):
        return []
    return [*students, fit_student(vectors, targets, has_several)]


def _topics(vectors: csr_array) -> Floats | None:
    """(words + 1, topics): latent semantic analysis, with each topic centred and scaled to a variance of 1."""
    from sklearn.utils.extmath import randomized_svd

    words = vectors[:, :-1]
    directions = randomized_svd(words, _TOPICS, random_state=0)[2].T
    found = words @ directions
    return np.asarray(np.vstack([directions, -found.mean(axis=0)]) / np.maximum(found.std(axis=0), 0.01), np.float16)
