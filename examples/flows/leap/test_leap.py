import unittest

from leap import is_leap


class LeapYears(unittest.TestCase):
    def test_every_fourth_year(self):
        assert is_leap(2024)
        assert not is_leap(2025)

    def test_centuries(self):
        assert not is_leap(1900)
        assert is_leap(2000)
