"""What kubectl makes of these. test_access.py holds the table against the real program."""

SCALARS = {
    "22.": 22,
    "22.0": 22,
    "22.5": 22.5,
    "2e1": 20,
    "022": 18,
    "0x16": 22,
    "2_2": 22,
    "'22.'": "22.",
    "!!str 22": "22",
    "22:22": "22:22",
    "2024-01-01": "2024-01-01",
    "y": True,
    "Off": False,
    "=": "=",
    "1.2.3": "1.2.3",
}
