"""Single nodes of ai.onnx.ml, and the contrib operators that its exporters use."""

import numpy as np
import pytest

pytest.importorskip("onnxruntime")

import onnx
from draft import Draft, make_model, run_peer
from onnx import TensorProto, helper, numpy_helper

ML, MS = "ai.onnx.ml.", "com.microsoft."
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
SPLITS = [-np.inf, -1.0, -0.0, 0.0, 1e-30, 0.5, 2.0, np.inf]
REALS = np.array([[1, -2, 0.5], [0, 0, 0], [-1, -3, -2], [4, 1, 2]], np.float32)
GAPS = np.array([[1, np.nan, 0.5], [np.nan, 0, 7]], np.float32)
INTEGERS = np.array([[1, 7, 3], [0, -4, 7]])
WORDS = np.array([["a", "é", ""], ["b", "a", "other"]], object)
SENTENCES = np.array(["Hello,  wörld; a b", "", "one;;two three"], object)
LINEAR = {"coefficients": [0.5, -1.0, 2.0, 1.0, 0.25, -0.5], "intercepts": [0.1, -0.2]}
GRAMS = {"min_gram_length": 1, "max_gram_length": 2, "ngram_counts": [0, 2], "ngram_indexes": [3, 0, 1, 2]}
TOKENS = {"pad_value": "#", "mincharnum": 1, "mark": 0}


@pytest.fixture
def g():
    return Draft(0)


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


ONE_INPUT = [
    (ML + "Binarizer", REALS, {"threshold": 0.5}),
    (ML + "Scaler", REALS, {"offset": [1.0], "scale": [0.5]}),
    (ML + "Scaler", INTEGERS, {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, -1.0]}),
    *((ML + "Normalizer", x, {"norm": n}) for n in ("MAX", "L1", "L2") for x in (REALS, INTEGERS[0])),
    (ML + "Imputer", GAPS, {"imputed_value_floats": [7.0, 8.0, 9.0], "replaced_value_float": np.nan}),
    (ML + "Imputer", GAPS, {"imputed_value_floats": [7.0], "replaced_value_float": 0.5}),
    (ML + "Imputer", INTEGERS, {"imputed_value_int64s": [5], "replaced_value_int64": 7}),
    (ML + "CategoryMapper", WORDS, {"cats_strings": ["a", "é"], "cats_int64s": [5, 6]}),
    (ML + "CategoryMapper", INTEGERS, {"cats_strings": ["a", "é"], "cats_int64s": [7, -4]}),
    (ML + "LabelEncoder", WORDS, {"keys_strings": ["", "a"], "values_floats": [1.5, 2.5]}),
    (ML + "LabelEncoder", WORDS, {"keys_strings": ["b"], "values_strings": ["c"], "default_string": "?"}),
    (ML + "LabelEncoder", GAPS, {"keys_floats": [np.nan, -0.0, 7.0], "values_int64s": [1, 2, 3]}),
    (ML + "LabelEncoder", INTEGERS, {"keys_int64s": [7, 0], "values_int64s": [1, 2], "default_int64": 9}),
    (ML + "OneHotEncoder", WORDS, {"cats_strings": ["b", "a"]}),
    (ML + "OneHotEncoder", INTEGERS, {"cats_int64s": [7, 0, 1, 3, -4], "zeros": 0}),
    (ML + "OneHotEncoder", REALS, {"cats_int64s": [0, 1, -2]}),
    (ML + "FeatureVectorizer", INTEGERS, {"inputdimensions": [2]}),
    (ML + "FeatureVectorizer", REALS, {"inputdimensions": [5]}),
    (ML + "LinearRegressor", REALS[0], {"targets": 2, **LINEAR}),
    (
        ML + "SVMRegressor",
        REALS,
        {"coefficients": [1.0, 2.0, 3.0], "rho": [0.5], "n_supports": 0, "kernel_params": [0.0] * 3},
    ),
    *(
        (
            "TfIdfVectorizer",
            x,
            {"mode": mode, "max_skip_count": 1, "weights": [1.0, 2.0, 3.0, 4.0], **pool, **GRAMS},
        )
        for mode in ("TF", "IDF", "TFIDF")
        for x, pool in (
            (INTEGERS, {"pool_int64s": [7, 0, 1, 3, -4, 7]}),
            (WORDS.ravel(), {"pool_strings": ["a", "b", "a", "é", "b", "other"]}),
        )
    ),
    (MS + "Tokenizer", SENTENCES, TOKENS | {"separators": [" ", ";"]}),
    (MS + "Tokenizer", SENTENCES, TOKENS | {"separators": ["[ ,]+"], "mark": 1, "mincharnum": 2}),
    (MS + "Tokenizer", SENTENCES, TOKENS | {"tokenexp": "[a-zö]+", "mincharnum": 3}),
    (MS + "Tokenizer", SENTENCES, TOKENS | {"tokenexp": r"\b\w\w+\b"}),
    (MS + "Tokenizer", SENTENCES, TOKENS | {"tokenexp": "o|one|t|two"}),
    (MS + "Tokenizer", WORDS, TOKENS | {"separators": [""], "mark": 1}),
    (MS + "Tokenizer", WORDS, TOKENS | {"tokenexp": "."}),
    (MS + "Tokenizer", WORDS, TOKENS | {"tokenexp": "z"}),
    (MS + "MurmurHash3", SENTENCES, {"seed": 42}),
    *((MS + "MurmurHash3", x, {"positive": 0}) for x in (INTEGERS, INTEGERS.astype(np.int32), REALS)),
]


@pytest.mark.parametrize(("op", "x", "attributes"), ONE_INPUT)
def test_operators_of_one_input(g, same, op, x, attributes):
    same(g, g.op(op, g.input(x), **attributes))


@pytest.mark.parametrize("x", [REALS, REALS[0], WORDS, INTEGERS[None]])
def test_array_feature_extractor(g, same, x):
    same(g, g.op(ML + "ArrayFeatureExtractor", g.input(x), [[2], [0]]))


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances(g, same, metric, dtype):
    x, points = (g.normal((rows, 11)).astype(dtype) for rows in (5, 19))
    same(g, g.op(MS + "CDist", g.input(x), points, metric=metric))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_classifier(g, same, transform):
    labels = {"classlabels_strings": ["no", "yes"], "post_transform": transform}
    same(g, *g.ops(ML + "LinearClassifier", 2, g.input(REALS), **LINEAR, **labels))


def one_node(op, port, **attributes):
    node = helper.make_node(op, ["x"], ["y"], "culprit", domain="ai.onnx.ml", **attributes)
    return make_model([node], [helper.make_value_info("x", port)], [onnx.ValueInfoProto(name="y")])


@pytest.mark.parametrize(
    ("op", "x", "attributes"),
    [
        ("DictVectorizer", {4: 1.5, 9: 2.0, 1: 3.0}, {"int64_vocabulary": [1, 2, 4]}),
        ("CastMap", {4: 1.5, 1: -3.5}, {}),
        ("CastMap", {4: 1.5, 1: -3.5}, {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 6}),
    ],
)
def test_maps_as_inputs(gives, op, x, attributes):
    port = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model = one_node(op, port, **attributes)
    gives(model, [x], run_peer(model, {"x": x}))


def full_trees(g, modes, count, depth):
    """The nodes' attributes, and the trees and ids of the leaves. Node n leads to 2n + 1 and 2n + 2."""
    size = 2 ** (depth + 1) - 1
    trees, ids = np.divmod(np.arange(count * size), size)
    is_leaf = ids >= size // 2
    nodes = {
        "treeids": trees,
        "nodeids": ids,
        "featureids": g.random.integers(0, 4, ids.size),
        "modes": np.where(is_leaf, "LEAF", g.random.choice(["BRANCH_" + mode for mode in modes], ids.size)),
        "values": g.random.choice(SPLITS, ids.size),
        "truenodeids": np.where(is_leaf, 0, 2 * ids + 1),
        "falsenodeids": np.where(is_leaf, 0, 2 * ids + 2),
        "missing_value_tracks_true": g.random.integers(0, 2, ids.size),
    }
    return {"nodes_" + name: column.tolist() for name, column in nodes.items()}, trees[is_leaf], ids[is_leaf]


def forest(g, prefix, modes=("LEQ",), targets=1, count=11, depth=4):
    nodes, trees, ids = full_trees(g, modes, count, depth)
    leaves = {
        "treeids": trees.repeat(targets),
        "nodeids": ids.repeat(targets),
        "ids": np.tile(np.arange(targets), ids.size),
        "weights": g.normal(ids.size * targets),
    }
    return nodes | {f"{prefix}_{name}": column.tolist() for name, column in leaves.items()}


def odd_rows(g, rows, dtype=np.float32):
    return g.input(g.random.choice([*SPLITS, np.nan, np.nan, -7, 0.25], (rows, 4)).astype(dtype))


@pytest.mark.parametrize("rows", [1, 7, 8, 100])
@pytest.mark.parametrize("modes", [*((mode,) for mode in MODES), MODES[:4], MODES], ids="+".join)
def test_each_mode_with_nan_infinities_and_signed_zeros(g, same, modes, rows):
    trees = [forest(g, "target", modes, targets) | {"n_targets": targets} for targets in (1, 3)]
    same(g, *(g.op(ML + "TreeEnsembleRegressor", odd_rows(g, rows), **each) for each in trees), threads=2)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("targets", "depth"), [(1, 0), (1, 8), (2, 3)])
def test_aggregates(g, same, aggregate, dtype, targets, depth):
    trees = forest(g, "target", MODES[:4], targets, 3, depth)
    options = {"n_targets": targets, "aggregate_function": aggregate, "base_values": [0.5] * targets}
    same(g, g.op(ML + "TreeEnsembleRegressor", odd_rows(g, 21, dtype), **trees, **options))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tree_classifier(g, same, transform):
    options = {"classlabels_int64s": [5, 3, 8], "post_transform": transform, "base_values": [0.1, 0.2, 0.3]}
    same(
        g,
        *g.ops(ML + "TreeEnsembleClassifier", 2, odd_rows(g, 9), **forest(g, "class", targets=3), **options),
    )


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
def test_two_classes_with_weights_only_for_the_second(g, same, transform):
    trees = forest(g, "class", count=1) | {"class_ids": [1] * 16}
    options = {"classlabels_int64s": [0, 1], "post_transform": transform}
    same(g, *g.ops(ML + "TreeEnsembleClassifier", 2, odd_rows(g, 30), **trees, **options))


def test_probit(g, same):
    trees = forest(g, "target", count=1)
    trees["target_weights"] = np.linspace(0.02, 0.98, 16).tolist()
    same(
        g, g.op(ML + "TreeEnsembleRegressor", odd_rows(g, 30), **trees, n_targets=1, post_transform="PROBIT")
    )


@pytest.mark.parametrize("rows", [1, 7, 8, 100])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tree_ensemble_with_sets(g, same, rows, dtype):
    trees, ids = np.divmod(np.arange(35), 7)
    modes = g.random.integers(0, 7, 35)
    links = {}
    for side, child in (("true", 2 * ids + 1), ("false", 2 * ids + 2)):
        links[f"nodes_{side}leafs"] = (child >= 7).astype(int).tolist()
        links[f"nodes_{side}nodeids"] = np.where(
            child >= 7, 8 * trees + child - 7, 7 * trees + child
        ).tolist()
    y = g.op(
        ML + "TreeEnsemble",
        odd_rows(g, rows, dtype),
        n_targets=2,
        tree_roots=list(range(0, 35, 7)),
        nodes_modes=tensor(modes, np.uint8),
        nodes_featureids=g.random.integers(0, 4, 35).tolist(),
        nodes_splits=tensor(g.random.choice(SPLITS, 35), dtype),
        nodes_missing_value_tracks_true=g.random.integers(0, 2, 35).tolist(),
        membership_values=tensor([2, 0, 0.25, np.nan] * int((modes == 6).sum()), dtype),
        leaf_targetids=g.random.integers(0, 2, 40).tolist(),
        leaf_weights=tensor(g.normal(40), dtype),
        **links,
    )
    same(g, y)


@pytest.mark.parametrize(
    ("name", "index", "value", "cause"),
    [
        ("nodes_truenodeids", 1, 0, "a tree has a cycle"),
        ("nodes_falsenodeids", 2, 2, "a tree has a cycle"),
        ("nodes_truenodeids", 0, 99, "tree 0 has no node 99"),
        ("nodes_nodeids", 2, 1, "tree 0 has node 1 twice"),
        ("nodes_featureids", 0, 4, "the trees read 5 features, but a row has 4"),
        ("nodes_featureids", 0, -1, "not there"),
        ("nodes_modes", 0, "BRANCH", 'no node mode "BRANCH"'),
        ("nodes_values", slice(1), [], '"nodes_values" must have 7 entries'),
        ("target_ids", 0, 1, "not there"),
        ("target_treeids", 0, 3, "tree 3 has no node"),
    ],
)
def test_a_malformed_tree_is_an_error(g, doppio, tmp_path, name, index, value, cause):
    trees = forest(g, "target", count=1, depth=2)
    trees[name][index] = value
    port = helper.make_tensor_type_proto(TensorProto.FLOAT, [1, 4])
    onnx.save(one_node("TreeEnsembleRegressor", port, n_targets=1, **trees), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", g.normal((1, 4)))
    message = doppio.error("run", "m.onnx", "x.npy")
    assert 'node "culprit"' in message
    assert cause in message
