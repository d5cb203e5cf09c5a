"""Stored routers hold the hashes of scikit-learn's `HashingVectorizer`, which routing computes without it."""

from collections import Counter

import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import HashingVectorizer

from sweeper.features.words import BUCKETS, as_words, find_words_by_regex

TEXTS = st.lists(st.text() | st.text("aB_1 .,\n\0İßΣé日本の"), min_size=1, max_size=6)


def count_with_scikit_learn(texts, **options):
    vectorizer = HashingVectorizer(n_features=BUCKETS, alternate_sign=False, norm=None, **options)
    return dict(vectorizer.transform(texts).todok())


def count_words(words):
    return dict(Counter(zip(words.rows.tolist(), words.buckets.tolist(), strict=True)))


@given(TEXTS)
@example(["", "Two words, two WORDS"])
def test_text_of_format_1_has_the_hashes_of_scikit_learn(texts):
    unspaced = r"\u3040-\u30ff\u3400-\u9fff"
    expected = count_with_scikit_learn(texts, token_pattern=f"[{unspaced}]|[^\\W{unspaced}]+", ngram_range=(1, 2))
    assert count_words(find_words_by_regex(pa.array(texts))) == expected


@given(TEXTS)
@example(["", "Paris", "paris"])
def test_categories_have_the_hashes_of_scikit_learn(values):
    expected = count_with_scikit_learn(values, analyzer=lambda value: [value])
    words = as_words(values)
    assert count_words(words) == expected
    assert words.rows.tolist() == list(range(len(values)))
