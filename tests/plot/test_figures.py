import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.text import Annotation
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import deepbelief as db
from deepbelief import plot, theory
from deepbelief.exceptions import InputError
from deepbelief.io.file_schema import FileSchema
from deepbelief.plot.sample_grids import save_rows
from deepbelief.plot.style import BLUE, GREEN
from tests.helpers import make_binary_clusters

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = make_binary_clusters(200, 36)


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def rbm():
    return db.RBM(6, n_epochs=100, random_state=0).fit(X)


@pytest.fixture(scope="module")
def dbn():
    return db.DBN((5, 2), n_epochs=4, validation_fraction=0.2, random_state=0).fit(X)


def get_image(ax):
    (image,) = ax.images
    return image.get_array().filled(np.nan)


def extract_tiles(ax):
    """Return the 6 x 6 tiles of an image grid, of shape (n_grid_rows, n_grid_columns, 36)."""
    grid = np.pad(get_image(ax), ((0, 1), (0, 1)))
    tiles = grid.reshape(len(grid) // 7, 7, -1, 7)[:, :6, :, :6]
    return tiles.swapaxes(1, 2).reshape(len(tiles), -1, 36)


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def count_edges(ax):
    """Return the numbers of upward, downward and undirected edges of a network diagram."""
    arrow_styles = [
        text.arrowprops["arrowstyle"] for text in ax.texts if isinstance(text, Annotation)
    ]
    return arrow_styles.count("-|>"), arrow_styles.count("<|-"), arrow_styles.count("-")


def get_layer_sizes(ax):
    return [len(collection.get_offsets()) for collection in ax.collections]


@pytest.mark.parametrize(("shape", "expected_shape"), [(None, (6, 6)), ((4, 9), (4, 9))])
def test_filter_image_is_normalized_weight_column(ax, shape, expected_shape):
    model = db.RBM(1, n_epochs=5, random_state=0).fit(X)
    plot.filters(model, ax=ax, shape=shape)
    expected = model.weights_.reshape(expected_shape) / np.abs(model.weights_).max()
    assert_allclose(get_image(ax), expected, atol=1e-6)


def test_image_shape_comes_from_file_schema(ax):
    model = db.RBM(1, n_epochs=1, random_state=0).fit(X)
    model.file_schema_ = FileSchema(
        header=None,
        n_columns=36,
        row_shape=(3, 4, 3),
        feature_indices=list(range(36)),
        target_indices=[],
        id_indices=[],
        categorical_indices=[],
        missing_markers=(),
        separator=",",
        decimal=None,
        date_formats=[],
    )
    plot.filters(model, ax=ax)
    assert ax.images[0].get_array().shape == (3, 4, 3)


@pytest.mark.parametrize("layer", [1, -1])
def test_upper_layer_filters_are_products_of_weight_matrices(ax, layer):
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=(7, 4)), rng.normal(size=(4, 3))]
    dbm = db.DBM.from_parameters(weights, [np.zeros(7), np.zeros(4), np.zeros(3)])
    plot.filters(dbm, ax=ax, layer=layer)
    unit_indices = [int(text) for text in get_texts(ax.get_xticklabels())]
    assert sorted(unit_indices) == [0, 1, 2]
    assert_allclose(get_image(ax), (weights[0] @ weights[1])[:, unit_indices], rtol=1e-5)


@pytest.mark.parametrize(
    "estimator_class",
    [db.DBNClassifier, db.DBMClassifier, db.GenerativeClassifier, db.DeepAutoencoder],
)
def test_last_layer_of_network_is_its_last_hidden_layer(ax, estimator_class):
    X_real = np.random.default_rng(0).normal(size=(200, 7))
    model = estimator_class((5, 4), n_epochs=1, pretrain_epochs=1, random_state=0).fit(X_real, Y)
    plot.filters(model, ax=ax, layer=-1)
    assert get_image(ax).shape == (7, 4)


def test_sequence_logo_has_positive_weights_above_x_axis(ax):
    sequences = np.array(list("AC"))[X[:, :5].astype(int)]
    model = db.RBM(1, n_epochs=20, random_state=0).fit(sequences)
    plot.filters(model, ax=ax)
    (glyphs,) = ax.collections
    site_weights = model.weights_.reshape(5, 2)
    for path, color in zip(glyphs.get_paths(), glyphs.get_facecolors(), strict=True):
        x_center, y_center = path.get_extents().get_points().mean(axis=0)
        residue_index = [GREEN, BLUE].index(to_hex(color))
        assert (site_weights[round(x_center) - 1].argmax() == residue_index) == (y_center > 0)
    assert len(glyphs.get_paths()) >= 2


def test_codes_are_activations_of_selected_layer(ax):
    model = db.DBN((2, 2), n_epochs=4, random_state=0).fit(X)
    plot.codes(model, X, ax=ax, layer=0)
    plot.codes(model, X, Y, ax=ax)
    assert_allclose(ax.collections[0].get_offsets(), model.rbms_[0].transform(X), atol=1e-5)
    assert_allclose(ax.collections[1].get_offsets(), model.transform(X), atol=1e-5)
    assert get_texts(ax.get_legend().get_texts()) == ["0", "1", "2"]


def test_weight_histogram_has_bin_fractions_of_each_layer(ax, dbn):
    plot.weight_histogram(dbn, ax)
    for outline, layer in zip(ax.patches[::2], dbn.rbms_, strict=True):
        fractions, bin_edges, _ = outline.get_data()
        assert_allclose(fractions * layer.weights_.size, np.histogram(layer.weights_, bin_edges)[0])


def test_hidden_activity_is_histogram_of_mean_activations(ax, rbm):
    plot.hidden_activity(rbm, X, ax)
    expected_counts, _ = np.histogram(rbm.transform(X).mean(axis=0), 20, (0, 1))
    assert_allclose(ax.patches[0].get_data().values, expected_counts / 6)


def test_rows_are_tiled_in_row_major_order(ax, rbm):
    plot.rows(rbm, X[:5], ax)
    tiles = extract_tiles(ax).reshape(6, 36)
    assert_array_equal(tiles[:5], X[:5])
    assert np.isnan(tiles[5]).all()


def test_save_rows_writes_image_in_format_of_suffix(tmp_path, rbm):
    save_rows(rbm, X[:2], tmp_path / "grid.png")
    height, width, _ = imread(tmp_path / "grid.png").shape
    assert width > 1.7 * height


def test_samples_are_drawn_after_data(ax, rbm):
    plot.samples(rbm, X[:24], ax, random_state=0)
    data, samples = extract_tiles(ax).reshape(2, 24, 36)
    assert_array_equal(data, X[:24])
    assert_array_equal(samples, rbm.sample(24, random_state=0))
    assert get_texts(ax.get_yticklabels()) == ["data", "samples"]


def test_samples_of_table_are_drawn_as_column_means(ax):
    table = X[:, :7]
    model = db.RBM(3, n_epochs=5, random_state=0).fit(table)
    plot.samples(model, table, ax, random_state=0)
    data_means, sample_means = ax.lines
    assert_allclose(data_means.get_xdata(), table.mean(axis=0), rtol=1e-6)
    expected = model.sample(1_000, random_state=0).mean(axis=0)
    assert_allclose(sample_means.get_xdata(), expected, rtol=1e-6)


def test_gibbs_chain_moves_from_data_to_stationary_state(ax):
    stationary_state = np.arange(36) % 2
    model = db.RBM.from_parameters(np.zeros((36, 2)), 60.0 * stationary_state - 30, np.zeros(2))
    plot.gibbs_chain(model, X[:8], ax, random_state=0)
    tiles = extract_tiles(ax)
    assert_array_equal(tiles[0], X[:8])
    assert_allclose(tiles[1:], np.broadcast_to(stationary_state, (4, 8, 36)), atol=1e-6)
    assert get_texts(ax.get_yticklabels()) == ["start", "1", "10", "100", "1,000"]


def test_reconstructions_match_mean_field_pass(ax):
    weights = np.random.default_rng(0).normal(size=(36, 3))
    model = db.RBM.from_parameters(weights, np.zeros(36), np.zeros(3))
    plot.reconstructions(model, X[:8], ax)
    data, reconstructed_rows = extract_tiles(ax)
    assert_array_equal(data, X[:8])
    assert_allclose(reconstructed_rows, expit(expit(X[:8] @ weights) @ weights.T), atol=1e-5)


def test_inpainting_imputes_only_masked_columns(ax, rbm):
    plot.inpainting(rbm, X[:8], ax=ax)
    data, masked_rows, imputed_rows = extract_tiles(ax)
    assert_array_equal(data, X[:8])
    assert np.isnan(masked_rows[:, 18:]).all()
    assert_allclose(imputed_rows[:, :18], X[:8, :18])
    assert np.mean(np.round(imputed_rows[:, 18:]) == X[:8, 18:]) > 0.8


def test_learning_curves_match_history_of_selected_phase(ax, dbn):
    plot.learning_curves(dbn, "RBM of layer 1", ax)
    for line, key in zip(ax.lines, ["training", "validation"], strict=True):
        assert_array_equal(line.get_xdata(), [1, 2, 3, 4])
        assert_allclose(line.get_ydata(), [record[key] for record in dbn.history_[:4]])


def test_learning_rate_decay_is_drawn_after_main_epochs(ax):
    noise = np.random.default_rng(0).random((60, 36)) < 0.5
    model = db.RBM(30, n_epochs=60, validation_fraction=0.3, random_state=0).fit(noise)
    plot.learning_curves(model, ax=ax)
    main_curve, decay_curve, *_, stage_boundary_line = ax.lines
    decay_records = [record for record in model.history_ if record["stage"] == "lr_decay"]
    last_epoch = main_curve.get_xdata()[-1]
    assert stage_boundary_line.get_xdata()[0] == last_epoch
    expected_points = [
        (last_epoch + record["epoch"], record["training"]) for record in decay_records
    ]
    assert_allclose(decay_curve.get_xydata(), expected_points)


def test_confusion_matrix_is_normalized_by_true_class(ax):
    plot.confusion_matrix(["a", "a", "a", "b"], ["a", "b", "b", "b"], ax)
    assert_allclose(get_image(ax), [[1 / 3, 2 / 3], [0, 1]])
    assert get_texts(ax.texts) == ["1", "2", "1"]


def test_confusion_matrix_normalization_includes_omitted_classes(ax):
    y_true = np.repeat(np.arange(45), 4)
    y_pred = y_true.copy()
    y_pred[0] = 99
    plot.confusion_matrix(y_true, y_pred, ax)
    assert_allclose(get_image(ax), np.diag([0.75] + [1] * 44))


def test_predictions_have_true_values_on_x_axis(ax):
    plot.predictions([1, 2, 3], [4, 6, 5], ax)
    assert_array_equal(ax.collections[0].get_offsets(), [[1, 4], [2, 6], [3, 5]])


def test_utterance_shows_features_and_decoded_segments(ax):
    labels = np.repeat([2, 0, 1], 10)
    noise = np.random.default_rng(0).normal(0, 0.1, (10, 30, 3))
    utterances = list(np.eye(3)[labels] + noise)
    model = db.FrameClassifier((8,), context=0, n_epochs=40, pretrain_epochs=1, random_state=0)
    model.fit(utterances, [labels] * 10)
    plot.utterance(model, utterances[0], ax)
    (label_axis,) = ax.child_axes
    assert_allclose(get_image(ax), utterances[0].T, atol=1e-6)
    assert get_texts(label_axis.get_xticklabels()) == ["2", "0", "1"]
    assert_allclose(label_axis.get_xticks(), [0.05, 0.15, 0.25])


def test_convergence_starts_at_divergence_of_example_data(ax):
    divergences = plot.convergence(ax=ax).lines[0].get_ydata()
    assert divergences[0] == pytest.approx(1.197793, abs=1e-6)
    assert (np.diff(divergences) < 0).all()


def test_cd_bias_starts_at_error_of_cd1(ax):
    model = theory.SmallRBM.example()
    p0 = model.distribution_of(theory.EXAMPLE_DATA)
    expected = model.cd_update(p0, 1).distance(model.gradient(p0))
    assert tuple(plot.cd_bias(ax=ax).lines[0].get_xydata()[0]) == (1, expected)


def test_unrolled_network_has_rbm_and_directed_layers(ax):
    plot.unrolled_network(ax)
    assert get_layer_sizes(ax) == [3, 2, 3, 2, 3, 2, 3]
    assert count_edges(ax) == (0, 4 * 6, 6)
    assert {"$v_0$", "$h_1$", "$W$", "$W'$"} <= set(get_texts(ax.texts))


def test_architectures_have_edge_directions_of_each_model(ax):
    plot.architectures(ax)
    assert get_layer_sizes(ax) == [3, 3, 3, 2] * 3
    assert count_edges(ax) == (9 + 9 + 6, 9 + 9, 6 + 9 + 9 + 6)
    assert get_texts(ax.get_xticklabels()) == ["DNN", "DBN", "DBM"]


@pytest.mark.parametrize(
    ("plot_function", "arguments", "message"),
    [
        (plot.filters, {"shape": (5, 5)}, "`shape` must be .* 36 elements"),
        (plot.filters, {"layer": 2}, "`layer` must be an integer from -2 to 1; got 2"),
        (plot.codes, {"X": X, "layer": -3}, "`layer` must be an integer from -2 to 1; got -3"),
        (plot.learning_curves, {"phase": "fine-tuning"}, "`phase` must be one of .*RBM of layer 2"),
        (plot.inpainting, {"X": X, "hidden": [True]}, "`hidden` must have 36 elements"),
        (plot.utterance, {"recording": X}, "`model` must be a FrameClassifier"),
    ],
)
def test_invalid_argument_raises_input_error(ax, dbn, plot_function, arguments, message):
    with pytest.raises(InputError, match=message):
        plot_function(dbn, ax=ax, **arguments)


@pytest.mark.parametrize(
    "plot_function", [plot.samples, plot.gibbs_chain, plot.reconstructions, plot.inpainting]
)
def test_generative_plot_of_classifier_raises_input_error(ax, plot_function):
    model = db.DBNClassifier((3,), n_epochs=1, pretrain_epochs=1, random_state=0).fit(X, Y)
    with pytest.raises(InputError, match="got DBNClassifier"):
        plot_function(model, X, ax=ax)
