description: Bugs to find and fix.
tags: [fix]
tasks:
  - name: fix-pagination
    prompt: >-
      page_count() in paging.py loses the last page when it is not full: 21 items at 10 a page
      should make 3 pages. Fix it.
    files:
      paging.py: |
        def page_count(total, per_page):
            """How many pages it takes to show `total` items."""
            return total // per_page
    check_files:
      check.py: |
        from paging import page_count
        for total, pages in [(0, 0), (1, 1), (10, 1), (20, 2), (21, 3)]:
            assert page_count(total, 10) == pages, total
    checks:
      - command: python check.py
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: paging.py}}
      - text: The division rounds down. It should round up.
        tool_calls:
          - name: edit_file
            arguments:
              file_path: paging.py
              old_text: total // per_page
              new_text: (total + per_page - 1) // per_page
      - text: page_count() now rounds up, so 21 items at 10 a page make 3 pages.

  - name: fix-shared-default
    prompt: Items put in one Cart turn up in every other cart. Find the cause and fix it.
    files:
      shop/__init__.py: ""
      shop/cart.py: |
        class Cart:
            def __init__(self, items=[]):
                self.items = items

            def add(self, item):
                self.items.append(item)
      shop/prices.py: |
        PRICES = {"tea": 4, "cake": 6}


        def total(cart):
            return sum(PRICES[item] for item in cart.items)
    check_files:
      check.py: |
        from shop.cart import Cart
        from shop.prices import total
        first = Cart()
        first.add("tea")
        assert total(first) == 4
        assert total(Cart()) == 0
        assert total(Cart(["tea", "cake"])) == 10
    checks:
      - command: python check.py
    script:
      - tool_calls:
          - {name: code_search, arguments: {pattern: class Cart}}
      - tool_calls:
          - {name: read_file, arguments: {file_path: shop/cart.py}}
      - reasoning: The default list is made once, so every cart shares it.
        tool_calls:
          - name: edit_file
            arguments:
              file_path: shop/cart.py
              old_text: "items=[]):\n        self.items = items"
              new_text: "items=()):\n        self.items = list(items)"
      - text: All carts shared one default list. Each cart now makes its own.

  - name: fix-from-traceback
    prompt: |
      report.py crashed on a day with no orders. Make it print an average of 0 on such a day.

          File "report.py", line 5, in summary
          File "stats.py", line 2, in mean
        ZeroDivisionError: division by zero
    files:
      report.py: |
        from stats import mean


        def summary(orders):
            return f"{len(orders)} orders, average {mean(orders):g}"
      stats.py: |
        def mean(values):
            return sum(values) / len(values)
    check_files:
      check.py: |
        from report import summary
        assert summary([]) == "0 orders, average 0"
        assert summary([2, 5]) == "2 orders, average 3.5"
    checks:
      - command: python check.py
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: report.py}}
          - {name: read_file, arguments: {file_path: stats.py}}
      - tool_calls:
          - name: edit_file
            arguments:
              file_path: stats.py
              old_text: / len(values)
              new_text: / len(values) if values else 0
      - text: mean() now gives 0 for an empty list, so the summary reads "0 orders, average 0".

  - name: fix-failing-test
    tags: [shell]
    prompt: >-
      A test fails in this project (run `python3 -m unittest`). Fix the code, and leave the tests
      as they are.
    files:
      leap.py: |
        def is_leap(year):
            return year % 4 == 0 and year % 100 != 0
      test_leap.py: |
        import unittest

        from leap import is_leap


        class LeapTest(unittest.TestCase):
            def test_ordinary_years(self):
                self.assertTrue(is_leap(2024))
                self.assertFalse(is_leap(2023))

            def test_centuries(self):
                self.assertFalse(is_leap(1900))
                self.assertTrue(is_leap(2000))
    check_files:
      check.py: |
        from leap import is_leap
        years = [1600, 1900, 2000, 2023, 2024, 2100, 2400]
        assert [year for year in years if is_leap(year)] == [1600, 2000, 2024, 2400]
    checks:
      - files_unchanged: [test_leap.py]
      - command: python check.py
    script:
      - tool_calls:
          # Less the line that gives the time, which would look like a difference between backends.
          - name: shell_command
            arguments: {command: "python3 -B -m unittest 2>&1 | grep -v '^Ran '"}
      - tool_calls:
          - {name: read_file, arguments: {file_path: leap.py}}
      - tool_calls:
          - name: edit_file
            arguments:
              file_path: leap.py
              old_text: year % 100 != 0
              new_text: (year % 100 != 0 or year % 400 == 0)
      - text: is_leap() missed that every 400th year is a leap year. I added that rule.

  - name: fix-broken-json
    prompt: settings.json no longer parses. Repair it without changing any setting.
    files:
      settings.json: |
        {
          "name": "orders",
          "port": 8080
          "hosts": ["a.example", "b.example",],
          "debug": false
        }
    check_files:
      check.py: |
        import json
        with open("settings.json") as file:
            assert json.load(file) == {
                "name": "orders", "port": 8080, "hosts": ["a.example", "b.example"], "debug": False
            }
    checks:
      - command: python check.py
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: settings.json}}
      - tool_calls:
          - name: edit_file
            arguments: {file_path: settings.json, old_text: "8080", new_text: "8080,"}
          - name: edit_file
            arguments: {file_path: settings.json, old_text: ",]", new_text: "]"}
      - text: A comma was missing after the port, and there was one too many in the hosts.

  - name: fix-wrong-path
    tags: [recovery]
    prompt: In src/settings.py, raise MAX_RETRIES from 3 to 5. The file may have been moved.
    files:
      src/app/main.py: |
        from app.settings import MAX_RETRIES

        print(f"Trying up to {MAX_RETRIES} times")
      src/app/settings.py: |
        MAX_RETRIES = 3
        TIMEOUT = 30
    checks:
      - file_matches: {path: src/app/settings.py, pattern: '^MAX_RETRIES\b.*= *5\b'}
      - file_contains: {path: src/app/settings.py, text: TIMEOUT = 30}
      - file_absent: src/settings.py
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: src/settings.py}}
      - text: It is not there. I will look for it.
        tool_calls:
          - {name: glob_files, arguments: {pattern: "**/settings.py"}}
      - tool_calls:
          - {name: read_file, arguments: {file_path: src/app/settings.py}}
      - tool_calls:
          - name: edit_file
            arguments:
              file_path: src/app/settings.py
              old_text: MAX_RETRIES = 3
              new_text: MAX_RETRIES = 5
      - text: The file is now src/app/settings.py. MAX_RETRIES is 5 there.

  - name: fix-one-of-two
    tags: [recovery]
    prompt: In services.ini, set the cache's timeout to 5. The database's must stay as it is.
    files:
      services.ini: |
        [database]
        timeout = 30

        [cache]
        timeout = 30
    checks:
      - file_matches: {path: services.ini, pattern: '^\[database\][^\[]*^timeout *= *30 *$'}
      - file_matches: {path: services.ini, pattern: '^\[cache\][^\[]*^timeout *= *5 *$'}
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: services.ini}}
      - tool_calls:
          - name: edit_file
            arguments: {file_path: services.ini, old_text: timeout = 30, new_text: timeout = 5}
      - text: That line is there twice, so I will name the section too.
        tool_calls:
          - name: edit_file
            arguments:
              file_path: services.ini
              old_text: "[cache]\ntimeout = 30"
              new_text: "[cache]\ntimeout = 5"
      - text: The cache's timeout is 5, and the database's is still 30.

  - name: fix-windows-file
    prompt: >-
      In start.bat, change the port from 8000 to 9000. It is a Windows script, so keep its CRLF
      line ends and everything else as it is.
    files:
      start.bat: "@echo off\r\nset PORT=8000\r\nserver.exe --port %PORT%\r\n"
    check_files:
      expected.bat: "@echo off\r\nset PORT=9000\r\nserver.exe --port %PORT%\r\n"
    checks:
      - command: test "$(cat start.bat)" = "$(cat expected.bat)"
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: start.bat}}
      - tool_calls:
          - {name: edit_file, arguments: {file_path: start.bat, old_text: "8000", new_text: "9000"}}
      - text: The port is now 9000, and the line ends are unchanged.

  - name: fix-chinese-discount
    tags: [chinese]
    prompt: 价格.py 里的 discounted() 算错了：打八折应该是原价的 80%，现在却只收 20%。请修复。
    files:
      价格.py: |
        def discounted(price, zhe):
            """返回折后价。zhe 是折数，例如 8 表示八折。"""
            return price * (10 - zhe) / 10
    check_files:
      check.py: |
        from 价格 import discounted
        for price, zhe, paid in [(100, 8, 80), (200, 9.5, 190), (50, 10, 50)]:
            assert abs(float(discounted(price, zhe)) - paid) < 1e-6, (price, zhe)
    checks:
      - command: python check.py
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: 价格.py}}
      - reasoning: 现在算的是减掉的金额，而不是应付的金额。
        tool_calls:
          - {name: edit_file, arguments: {file_path: 价格.py, old_text: (10 - zhe), new_text: zhe}}
      - text: 已修复：原来返回的是优惠的金额，现在返回折后价，100 元打八折是 80 元。
