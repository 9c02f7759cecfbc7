import pytest

from dnm_spark.errors import DnmError
from dnm_spark.settings import TableSettings
from dnm_spark.tables.columns import choose

NUMBERS = ["objid", "u_mag", "g_mag", "G_mag", "sig_u_mag", "w[1]", "z", "__index_level_0__"]
COLUMNS = dict.fromkeys(NUMBERS, True) | {"t_mag": False, "name": False}


@pytest.mark.parametrize(
    ("settings", "features"),
    [
        ({"id": "objid", "label": "z"}, ("u_mag", "g_mag", "G_mag", "sig_u_mag", "w[1]")),
        ({"features": "?_mag"}, ("u_mag", "g_mag", "G_mag")),
        ({"features": "z, U_MAG, w[1], z"}, ("z", "u_mag", "w[1]")),
        ({"features": "*_mag", "exclude": "sig_*,G_mag"}, ("u_mag", "g_mag")),
        ({"features": "SIG*"}, ("sig_u_mag",)),
        ({"features": "*u_mag", "errors": "sig_*"}, ("u_mag",)),
    ],
)
def test_features_by_name_and_pattern(settings, features):
    assert choose(COLUMNS, TableSettings(**settings))[0].features == features


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": "u_mg"}, "no column 'u_mg'; did you mean 'u_mag'"),
        ({"features": "flux_*"}, r"No column matches 'flux_\*'"),
        ({"features": "na*"}, "matches no numeric column"),
        ({"features": "name"}, "'name' does not hold numbers"),
        ({"features": "g_MAG"}, "could mean any of 'g_mag', 'G_mag'"),
        ({"weight": "name"}, "'name' does not hold numbers"),
        ({"features": "z", "label": "z"}, "'z' is the label"),
        ({"one_hot": "name", "label": "name"}, "'name' is the label"),
        ({"exclude": "typo"}, "no column 'typo'"),
        ({"exclude": "*"}, "No numeric feature column"),
    ],
)
def test_a_bad_choice_names_the_column(settings, message):
    with pytest.raises(DnmError, match=message):
        choose(COLUMNS, TableSettings(**settings))


@pytest.mark.parametrize(
    ("columns", "settings", "features"),
    [
        ("g r i z y", {"colours": "auto", "label": "y"}, "g r i z"),
        ("Gmag BPmag gmag rmag imag zmag Jmag", {"colours": "auto"}, "gmag rmag imag zmag Jmag"),
        ("gmag rmag imag Gmag", {"colours": "auto"}, "gmag rmag imag"),
        ("Gmag rmag imag Zmag", {"colours": "auto"}, "rmag imag Zmag"),
        ("a Label b", {}, "a b"),
        ("a label b", {"features": "a,label"}, "a label"),
    ],
)
def test_a_guess_takes_no_label_and_no_other_filter(columns, settings, features):
    choice = choose(dict.fromkeys(columns.split(), True), TableSettings(**settings))[0]
    assert list(choice.features) == features.split()
