import numpy as np
import pandas as pd
import pytest
from gensim.matutils import Sparse2Corpus
from gensim.models import LdaModel
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from clustering import describe, fit
from clustering.languages import stemmer
from clustering.lda import Topics
from clustering.words import Words
from replay.datasets.loading import Loader
from tlbandit import InputError

from ..samples import TOPICS, catalogue


@pytest.mark.parametrize("name", ["category", "kmeans:3", "lda:3"])
def test_planted_topics_are_found_and_described(name):
    items = catalogue(90)
    clusters = fit(name, items)
    assert adjusted_rand_score(items["category"], clusters.labels) == 1
    told = {frozenset(words.split(", ")) for words in describe([clusters], items)[0]["words"]}
    assert told == {frozenset(words.split()) for words in TOPICS.values()}


@pytest.mark.parametrize("name", ["kmeans:8", "lda:8", "shuffled:category"])
def test_the_seed_decides(name):
    items = catalogue(60)
    assert fit(name, items, 1).assignment == fit(name, items, 1).assignment != fit(name, items, 2).assignment


def test_category_is_the_first_listed_and_the_uncategorised_are_one():
    items = pd.DataFrame({"category": ["Drama|War", "War", None, "", " drama "]})
    assert fit("category", items).assignment == ["Drama", "War", "(none)", "(none)", "Drama"]


def test_shuffling_keeps_the_sizes_alone():
    items = pd.DataFrame({"category": np.repeat(["a", "b", "c"], [100, 50, 10])})
    labels = fit("shuffled:category", items).labels
    assert sorted(np.bincount(labels)) == [10, 50, 100]
    assert abs(adjusted_rand_score(items["category"], labels)) < 0.1


def test_stop_words_and_names_go_and_the_rest_is_stemmed():
    items = pd.DataFrame(
        {"text": ["Dogs follow the tall Anna.", "Anna was following a dog."], "category": ["pets"] * 2}
    )
    assert Words(items, stemmer).terms == ["dog", "follow"]
    assert Words(items.drop(columns="text"), stemmer).terms == ["pet"]


LANGUAGES = {
    "de": (
        "Der {} ist mit dem {} und nicht bei einer {}, die auf {} war.",
        "Rakete Planet Komet Galaxie|Brot Käse Suppe Ofen",
    ),
    "pt": (
        "O {} não está com uma {} para que os {} sejam mais {}.",
        "foguete órbita planeta cometa|pão queijo sopa forno",
    ),
    "ru": ("Это {} и не только {}, но также {} для {}.", "ракета орбита планета комета|хлеб сыр суп печь"),
    "hi": ("यह {} और {} के लिए {} में {} है", "रॉकेट कक्षा ग्रह धूमकेतु|रोटी पनीर सूप चूल्हा"),
    "zh": ("我们的{}和{}都在{}{}。", "火箭 轨道 行星 彗星|面包 奶酪 浓汤 烤箱"),
    "ja": ("これは{}と{}の{}で{}です。", "ロケット 軌道 惑星 彗星|パン チーズ 料理 オーブン"),
    "th": ("{}และ{}ของ{}{}", "จรวด วงโคจร ดาวเคราะห์ ดาวหาง|ขนมปัง เนยแข็ง น้ำแกง เตาอบ"),
    "en": ("The {} Is With a {} and Not by the {} of Their {}.", "Rocket Orbit Planet Comet|Bread Cheese Soup Oven"),
}


@pytest.mark.parametrize("name", ["kmeans:2", "lda:2"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_topics_in_any_language(language, name):
    (sentence, topics), rng = LANGUAGES[language], np.random.default_rng(0)
    texts = [sentence.format(*rng.choice(topics.split("|")[number % 2].split(), 4)) for number in range(80)]
    items = pd.DataFrame({"text": texts})
    assert adjusted_rand_score(np.arange(80) % 2, fit(name, items).labels) == 1
    if language not in ("th", "zh"):  # pairs of characters also span two words
        assert len(Words(items, stemmer).terms) <= (16 if language == "ja" else 8)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["['Drama', 'War']", '["Children\'s, Old"]', "[]", ["Drama"]],
            ["Drama", "Children's, Old", "(none)", "Drama"],
        ),
        (["[{'id': 18, 'name': 'Drama'}, {'id': 1, 'name': 'War'}]", "{War,Drama}"], ["Drama", "War"]),
        (["Drama; War", "War"], ["Drama", "War"]),
        (["Home, Garden & Tools", "Books"], ["Home, Garden & Tools", "Books"]),
    ],
)
def test_categories_written_as_lists(cells, expected):
    assert fit("category", pd.DataFrame({"category": cells})).assignment == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kmeans:7", "more clusters than there are items"),
        ("lda:2", "needs text"),
        ("category", "no item has a category"),
        ("kmeans", "must be written kmeans:K"),
        ("lda:0", "1 or more"),
        ("shuffled:none", "no clusters to shuffle"),
        ("catgory", "did you mean 'category'"),
    ],
)
def test_refusals(name, message):
    with pytest.raises(InputError, match=message):
        fit(name, pd.DataFrame({"item": list("abcdef")}))


@pytest.mark.parametrize("name", ["kmeans:17", "lda:17"])
def test_no_cluster_swallows_movielens(real_data, name):
    items = Loader().load(real_data / "ml-1m", text=real_data / "ml-1m/synopses.csv").items
    sizes = np.bincount(fit(name, items).labels)
    assert len(sizes) == 17 and sizes.max() < len(items) / 3


@pytest.mark.parametrize("name", ["category", "kmeans:3", "lda:3"])
def test_a_new_item_is_placed_with_its_kind(name):
    clusters = fit(name, catalogue(90))
    assert clusters.place(text="Soup from the oven, with bread.", category="Food") == clusters.assignment[1]


@pytest.mark.parametrize("form", ["wide.csv", "lists.parquet", "lists.jsonl", "lists.csv", "rows.npy", "named.npz"])
def test_vectors_in_every_form(cli, shop, form):
    vectors = np.eye(4)[np.arange(60) % 4] * 5 + np.random.default_rng(0).normal(size=(60, 4)) / 3
    lists = pd.DataFrame({"item": range(60), "embedding": vectors.tolist()})[::-1]
    {
        "wide.csv": lambda: pd.DataFrame(vectors).rename_axis("item").to_csv(form),
        "lists.parquet": lambda: lists.to_parquet(form, index=False),
        "lists.jsonl": lambda: lists.to_json(form, orient="records", lines=True),
        "lists.csv": lambda: lists.to_csv(form, index=False),
        "rows.npy": lambda: np.save(form, vectors),
        "named.npz": lambda: np.savez(form, item=np.arange(60)[::-1], vector=vectors[::-1]),
    }[form]()
    assert cli("cluster", *shop, "--vectors", form, "--clusters", "vectors:4", "--out", "out.csv")[0] == 0
    found = pd.read_csv("out.csv")
    assert adjusted_rand_score(found["item"] % 4, found["cluster"]) == 1


@pytest.mark.parametrize("column", ["Brand", "genre"])
def test_any_column_of_an_item_file_alone(cli, column):
    pd.DataFrame({"id": list("abc"), column: ["x|y", "X|Y", ""]}).to_csv("items.csv", index=False)
    assert cli("cluster", "items.csv", "--clusters", f"column:{column.upper()}", "--out", "out.csv")[0] == 0
    assert pd.read_csv("out.csv")["cluster"].tolist() == ["x|y", "x|y", "(none)"]
    assert "no such column" in cli("cluster", "items.csv", "--clusters", "column:size")[2]


def test_compiled_lda_is_gensims():
    rng = np.random.default_rng(0)
    counts = sparse.csr_matrix(1.0 * rng.poisson(rng.dirichlet([0.1] * 40, 4)[rng.integers(4, size=60)] * 20))
    ours = Topics(counts, 4, 7)
    corpus = list(Sparse2Corpus(counts[np.random.default_rng(7).permutation(60)], documents_columns=False))
    theirs = LdaModel(corpus, 4, ours.id2word, passes=40, eval_every=None, random_state=7, dtype=np.float64)
    assert ours.get_topics() == pytest.approx(theirs.get_topics(), abs=1e-6)
