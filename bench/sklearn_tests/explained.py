"""The tests of scikit-learn's that get another answer from jaxml, which is not a wrong one."""

REASONS = {}


def reason_for(test):
    name = test.partition("::")[2].partition("[")[0]
    return next((reason for reason, names in REASONS.items() if name in names.split()), None)
