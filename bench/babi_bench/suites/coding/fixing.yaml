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
