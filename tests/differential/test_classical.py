"""What skl2onnx and onnxmltools write gives the estimators' own predictions, and ONNX Runtime's."""

import numpy as np
import pytest

pytest.importorskip("onnxmltools")
pytest.importorskip("onnxruntime")
pytest.importorskip("pandas")
pytest.importorskip("skl2onnx")

import onnxmltools
import pandas as pd
from draft import run_peer
from onnxmltools.convert.common import data_types as booster_types
from skl2onnx import to_onnx
from skl2onnx.common import data_types
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    feature_selection,
    gaussian_process,
    impute,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

pytestmark = pytest.mark.filterwarnings("ignore")

OPSETS = {"": 18, "ai.onnx.ml": 3}
RANDOM = np.random.default_rng(0)
TRAIN, TEST = (RANDOM.standard_normal((rows, 5)).astype(np.float32) for rows in (150, 37))
TARGET = TRAIN[:, 0] + TRAIN[:, 1] * TRAIN[:, 2] + 0.3 * RANDOM.standard_normal(150)
LABELS = {
    "binary": np.where(TARGET > 0, 7, 3),
    "strings": np.array(["low", "mid", "naïve", "top"])[np.digitize(TARGET, [-1, 0, 1])],
}
TEXTS = np.array(
    ["The first document.", "This is the second, second one", "", "And a third; is it the first?", "x y"]
)


def with_gaps(rows):
    return np.where(np.random.default_rng(1).random(rows.shape) < 0.15, np.nan, rows).astype(rows.dtype)


def fitted(estimator, *data):
    copy = clone(estimator)
    seeds = {name: 0 for name in copy.get_params() if name.endswith("random_state")}
    return copy.set_params(**seeds).fit(*data)


def name_of(estimator):
    return "".join(str(estimator).split())[:60]


def as_maps(estimator, probabilities):
    return [dict(zip(estimator.classes_.tolist(), row, strict=True)) for row in probabilities]


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LogisticRegression(),
        linear_model.SGDClassifier(loss="log_loss"),
        tree.DecisionTreeClassifier(),
        ensemble.RandomForestClassifier(9),
        ensemble.ExtraTreesClassifier(9, max_depth=4),
        ensemble.GradientBoostingClassifier(n_estimators=9),
        ensemble.AdaBoostClassifier(n_estimators=4),
        ensemble.BaggingClassifier(tree.DecisionTreeClassifier(max_depth=3), 3),
        neighbors.KNeighborsClassifier(),
        naive_bayes.GaussianNB(),
        naive_bayes.BernoulliNB(),
        neural_network.MLPClassifier((8,), max_iter=20),
        calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
        multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    ],
    ids=name_of,
)
def test_classifiers_give_labels_and_maps_of_probabilities(gives, estimator, labels):
    model = fitted(estimator, TRAIN, LABELS[labels])
    expected = [model.predict(TEST), as_maps(model, model.predict_proba(TEST))]
    gives(to_onnx(model, TRAIN[:1], target_opset=OPSETS), [TEST], expected)


# skl2onnx does not write these so that they give the estimator's own scores, or its choice between ties.
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.SGDClassifier(loss="modified_huber"),
        discriminant_analysis.LinearDiscriminantAnalysis(),
        neighbors.KNeighborsClassifier(weights="distance"),
    ],
    ids=name_of,
)
def test_classifiers_that_are_exported_inexactly(gives, estimator, labels):
    exported = to_onnx(fitted(estimator, TRAIN, LABELS[labels]), TRAIN[:1], target_opset=OPSETS)
    gives(exported, [TEST], run_peer(exported, {"X": TEST}))


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "estimator",
    [
        svm.LinearSVC(),
        svm.NuSVC(nu=0.3),
        linear_model.RidgeClassifier(),
        *(
            svm.SVC(kernel=kernel, probability=probability, coef0=0.3)
            for kernel in ("linear", "poly", "rbf", "sigmoid")
            for probability in (False, True)
        ),
    ],
    ids=name_of,
)
def test_margin_classifiers(gives, estimator, labels):
    model = fitted(estimator, TRAIN, LABELS[labels])
    exported = to_onnx(model, TRAIN[:1], target_opset=OPSETS)
    gives(exported, [TEST], [model.predict(TEST), run_peer(exported, {"X": TEST})[1]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LinearRegression(),
        linear_model.PoissonRegressor(),
        svm.LinearSVR(),
        *(svm.SVR(kernel=kernel) for kernel in ("linear", "poly", "rbf", "sigmoid")),
        tree.DecisionTreeRegressor(),
        ensemble.RandomForestRegressor(9),
        ensemble.GradientBoostingRegressor(n_estimators=9),
        neighbors.KNeighborsRegressor(),
        neural_network.MLPRegressor(hidden_layer_sizes=(8,), max_iter=20),
        gaussian_process.GaussianProcessRegressor(alpha=0.5),
    ],
    ids=name_of,
)
def test_regressors(gives, estimator, dtype):
    train, test = TRAIN.astype(dtype), TEST.astype(dtype)
    model = fitted(estimator, train, np.abs(TARGET))
    gives(to_onnx(model, train[:1], target_opset=OPSETS), [test], [model.predict(test)[:, None]])


@pytest.mark.parametrize(
    "estimator", [linear_model.Ridge(), ensemble.ExtraTreesRegressor(3, max_depth=4)], ids=name_of
)
def test_regressors_with_several_targets(gives, estimator):
    model = fitted(estimator, TRAIN, np.stack([TARGET, TARGET**2, -TARGET], 1))
    shape = [("y", data_types.FloatTensorType([None, 3]))]
    gives(to_onnx(model, TRAIN[:1], target_opset=OPSETS, final_types=shape), [TEST], [model.predict(TEST)])


@pytest.mark.parametrize("labels", LABELS)
def test_histogram_boosting_with_missing_values(gives, labels):
    model = ensemble.HistGradientBoostingClassifier(max_iter=6).fit(with_gaps(TRAIN), LABELS[labels])
    test = with_gaps(TEST)
    expected = [model.predict(test), as_maps(model, model.predict_proba(test))]
    gives(to_onnx(model, TRAIN[:1], target_opset=OPSETS), [test], expected)


@pytest.mark.parametrize("labels", LABELS)
def test_the_leaves_that_rows_reach(gives, labels):
    model = fitted(ensemble.RandomForestClassifier(3), TRAIN, LABELS[labels])
    exported = to_onnx(
        model, TRAIN[:1], target_opset=OPSETS, options={"decision_leaf": True, "zipmap": False}
    )
    gives(exported, [TEST], [model.predict(TEST), model.predict_proba(TEST), model.apply(TEST)])


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (ensemble.IsolationForest(n_estimators=3), None),
        (svm.OneClassSVM(), None),
        (cluster.KMeans(3), None),
        (mixture.GaussianMixture(2), None),
        (neighbors.LocalOutlierFactor(4, novelty=True), {"optim": "cdist"}),
    ],
    ids=name_of,
)
def test_unsupervised_estimators(gives, estimator, options):
    exported = to_onnx(fitted(estimator, TRAIN), TRAIN[:1], target_opset=OPSETS, options=options)
    gives(exported, [TEST], run_peer(exported, {"X": TEST}))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "estimator",
    [
        decomposition.PCA(3, whiten=True),
        decomposition.TruncatedSVD(2),
        feature_selection.SelectKBest(feature_selection.f_regression, k=2),
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.Binarizer(threshold=0.5),
        *(preprocessing.Normalizer(norm) for norm in ("l1", "l2")),
        preprocessing.KBinsDiscretizer(3, encode="onehot-dense"),
    ],
    ids=name_of,
)
def test_transformers(gives, estimator, dtype):
    train, test = TRAIN.astype(dtype), TEST.astype(dtype)
    model = fitted(estimator, train, TARGET)
    gives(to_onnx(model, train[:1], target_opset=OPSETS), [test], [model.transform(test)])


def test_polynomial_features_into_adaboost(gives):
    """skl2onnx writes valid graphs for these only in float32."""
    steps = make_pipeline(preprocessing.PolynomialFeatures(), ensemble.AdaBoostRegressor(n_estimators=3))
    model = fitted(steps, TRAIN, TARGET)
    gives(to_onnx(model, TRAIN[:1], target_opset=OPSETS), [TEST], [model.predict(TEST)[:, None]])


@pytest.mark.parametrize("estimator", [impute.SimpleImputer(), impute.KNNImputer()], ids=name_of)
def test_imputers(gives, estimator):
    model, test = fitted(estimator, with_gaps(TRAIN[:30])), with_gaps(TEST)
    gives(to_onnx(model, TRAIN[:1], target_opset=OPSETS), [test], [model.transform(test)])


def table(rows, cities):
    return pd.DataFrame(
        {
            "age": with_gaps(rows)[:, 0],
            "city": np.array(cities, object)[np.digitize(rows[:, 1], [-0.5, 0.5])],
            "size": np.array(["S", "L"], object)[(rows[:, 2] > 0) * 1],
            "rooms": np.digitize(rows[:, 3], [-0.5, 0.5]),
        }
    )


def test_a_pipeline_over_columns_of_strings_and_numbers(gives):
    train, test = table(TRAIN, ["Oslo", "Köln", "Rome"]), table(TEST, ["Oslo", "Köln", "unseen"])
    columns = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), ["age"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["city"]),
        (preprocessing.OneHotEncoder(drop="first"), ["rooms"]),
        (preprocessing.OrdinalEncoder(), ["size"]),
    )
    model = make_pipeline(columns, linear_model.LogisticRegression()).fit(train, LABELS["strings"])
    kinds = ("Float", "String", "String", "Int64")
    ports = [(n, getattr(data_types, k + "TensorType")([None, 1])) for n, k in zip(train, kinds, strict=True)]
    gives(
        to_onnx(model, initial_types=ports, target_opset=OPSETS),
        [test[[name]].to_numpy() for name in test],
        [model.predict(test), as_maps(model, model.predict_proba(test))],
    )


@pytest.mark.parametrize("row", [{"b": 2.0, "unseen": 5.0, "a": -1.0}, {"c": 3.0}])
def test_dict_vectorizer(gives, row):
    model = feature_extraction.DictVectorizer(sparse=False).fit([{"a": 1, "b": 2}, {"c": 3}])
    kind = data_types.DictionaryType(data_types.StringTensorType([1]), data_types.FloatTensorType([1]))
    exported = to_onnx(model, initial_types=[("X", kind)], target_opset=OPSETS)
    gives(exported, [row], [model.transform([row])])


@pytest.mark.parametrize(
    "estimator",
    [
        feature_extraction.text.CountVectorizer(),
        feature_extraction.text.CountVectorizer(ngram_range=(1, 3), binary=True),
        feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2)),
        feature_extraction.text.TfidfVectorizer(norm="l1", stop_words=["the", "is"], lowercase=False),
    ],
    ids=name_of,
)
def test_text_vectorizers(gives, estimator):
    model, ports = fitted(estimator, TEXTS[:3]), [("X", data_types.StringTensorType([None]))]
    exported = to_onnx(model, initial_types=ports, target_opset=OPSETS)
    gives(exported, [TEXTS.astype(object)], [model.transform(TEXTS).toarray()])


def test_feature_hasher(gives):
    words = np.array([["a", "bc"], ["défg", "a"], ["hello, world", "abcd"]], object)
    model = feature_extraction.FeatureHasher(8, input_type="string", dtype=np.float32)
    ports = [("X", data_types.StringTensorType([None, 2]))]
    exported = to_onnx(model, initial_types=ports, target_opset=OPSETS)
    gives(exported, [words], [model.transform(words).toarray()])


def boosted_rows(rows):
    """With gaps, and a last column of categories."""
    return with_gaps(np.concatenate([rows[:, 1:], np.floor(rows[:, :1] * 3) % 7], 1))


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosting_libraries_with_missing_values_and_categories(gives, library, classes):
    module, train, test = pytest.importorskip(library), boosted_rows(TRAIN), boosted_rows(TEST)
    kind = "Classifier" if classes else "Regressor"
    target = np.digitize(TARGET, [0] if classes == 2 else [-1, 0, 1]) if classes else TARGET
    if library == "xgboost":
        categories = {"enable_categorical": True, "feature_types": list("qqqqc")}
        model = getattr(module, "XGB" + kind)(n_estimators=7, n_jobs=1, **categories).fit(train, target)
    else:
        sizes = {"min_child_samples": 3, "min_data_per_group": 3, "cat_smooth": 1}
        model = getattr(module, "LGBM" + kind)(n_estimators=7, n_jobs=1, verbose=-1, **sizes)
        model.fit(train, target, categorical_feature=[4])
    ports = [("X", booster_types.FloatTensorType([None, 5]))]
    exported = getattr(onnxmltools, "convert_" + library)(model, initial_types=ports)
    if not classes:
        expected = [model.predict(test)[:, None]]
    else:
        probabilities = model.predict_proba(test)
        expected = [
            model.predict(test),
            probabilities if library == "xgboost" else as_maps(model, probabilities),
        ]
    gives(exported, [test], expected)
