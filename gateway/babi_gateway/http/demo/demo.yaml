files:
  .gitignore: |
    __pycache__/
  README.md: |
    # Tea shop

    Prices a basket of tea. Run the tests with `python3 -m unittest`.
  notes.tmp: |
    A leftover, to be cleaned up.
  release.yaml: |
    steps:
      test:
        run: python3 -m unittest
        allow_failure: true
      explain:
        prompt: Explain this project
      fix:
        needs: test
        when: not test.passed
        prompt: Fix the failing test
        until: {run: python3 -m unittest}
        max_rounds: 3
      announce:
        needs: [fix, explain]
        approval: true
        description: Customers will read this note.
        prompt: Write the release note.
  shop/__init__.py: ""
  shop/prices.py: |
    """What each tea costs, in cents for 100 g."""

    PRICES = {"assam": 450, "longjing": 1200, "oolong": 800, "sencha": 650}
  shop/basket.py: |
    """A basket of tea, and what it comes to."""

    from dataclasses import dataclass, field

    from shop.prices import PRICES

    SHIPPING = 490
    FREE_SHIPPING_FROM = 2400


    @dataclass
    class Basket:
        packs: dict[str, int] = field(default_factory=dict)

        def add(self, tea: str, packs: int = 1) -> None:
            if tea not in PRICES:
                raise ValueError(f"We have no {tea}.")
            self.packs[tea] = self.packs.get(tea, 0) + packs

        def total(self) -> int:
            """In cents, with shipping."""
            goods = sum(PRICES[tea] * n for tea, n in self.packs.items())
            if goods > FREE_SHIPPING_FROM:
                return goods
            return goods + SHIPPING
  test_basket.py: |
    import unittest

    from shop.basket import Basket


    class Shipping(unittest.TestCase):
        def test_a_small_order_pays(self):
            self.assertEqual(Basket({"assam": 1}).total(), 940)

        def test_it_is_free_from_24(self):
            self.assertEqual(Basket({"oolong": 3}).total(), 2400)
  prices.svg: |
    <svg xmlns="http://www.w3.org/2000/svg" width="420" height="200" viewBox="0 0 420 200" font-family="sans-serif" font-size="14">
      <rect width="420" height="200" fill="#f6f4ee"/>
      <path d="M100 40h108M100 80h156M100 120h192M100 160h288" stroke="#3f8f6b" stroke-width="24"/>
      <text x="24" y="45">assam</text><text x="24" y="85">sencha</text>
      <text x="24" y="125">oolong</text><text x="24" y="165">longjing</text>
    </svg>

scenes:
  Fix the failing test:
    - reasoning: I should read the test and the code that it covers before I change anything.
      tool_calls:
        - {name: read_file, arguments: {file_path: test_basket.py}}
        - {name: read_file, arguments: {file_path: shop/basket.py}}
    - text: Shipping should be free *from* 24.00, but `total()` frees it only *above* that.
      tool_calls:
        - name: edit_file
          arguments:
            file_path: shop/basket.py
            old_text: goods > FREE_SHIPPING_FROM
            new_text: goods >= FREE_SHIPPING_FROM
    - tool_calls:
        - {name: shell_command, arguments: {command: python3 -m unittest}}
    - text: |
        An order of exactly 24.00 was charged for shipping. The comparison in
        [shop/basket.py](shop/basket.py) now includes the threshold:

        ```python
        assert Basket({"oolong": 3}).total() == 2400  # It was 2890.
        ```

  Clean up the leftovers:
    - tool_calls:
        - {name: glob_files, arguments: {pattern: "*"}}
    - text: Only `notes.tmp` looks like a leftover. In this demo, a rule asks you before any `rm`.
      tool_calls:
        - {name: shell_command, arguments: {command: rm -f notes.tmp}}
    - text: The card above shows what came of your answer, and the file tree follows it.

  Add a command line:
    - reasoning: A module named __main__ is all that it takes.
      tool_calls:
        - name: todo_write
          arguments:
            todos:
              - {content: Write shop/__main__.py, status: in_progress}
              - {content: Try it}
    - tool_calls:
        - name: write_file
          arguments:
            file_path: shop/__main__.py
            content: |
              import sys

              from shop.basket import Basket

              basket = Basket()
              for tea in sys.argv[1:]:
                  basket.add(tea)
              print(f"{basket.total() / 100:.2f}")
    - tool_calls:
        - {name: shell_command, arguments: {command: python3 -m shop assam sencha}}
        - name: todo_write
          arguments:
            todos:
              - {content: Write shop/__main__.py, status: completed}
              - {content: Try it, status: completed}
    - text: |
        Name the teas, and it prints the total with shipping:

        ```console
        $ python3 -m shop assam sencha
        15.90
        ```

  Explain this project:
    - reasoning: A listing and the two modules should be enough.
      tool_calls:
        - {name: glob_files, arguments: {pattern: "**/*.py"}}
        - {name: read_file, arguments: {file_path: shop/prices.py}}
    - text: |
        It prices a basket of tea, in whole cents.

        | File | What it holds |
        |---|---|
        | [shop/prices.py](shop/prices.py) | The price of each tea |
        | [shop/basket.py](shop/basket.py) | `Basket`, and the shipping rule |
        | [test_basket.py](test_basket.py) | Two tests of that rule |

        **Longjing** costs the most, as [the chart](prices.svg) shows.

steps:
  Write the release note:
    - text: "**Tea shop 1.1**: shipping is now free from exactly 24.00."

uses_up:
  Fix the failing test: shop/basket.py
  Clean up the leftovers: notes.tmp

in_plan_mode:
  - tool_calls:
      - name: submit_plan
        arguments:
          summary: A scripted plan. You can approve it, edit it or reject it.
          steps: [Read the code concerned, Make the smallest change that works, Run the tests]
  - text: I changed nothing. A real model would now revise its plan.

otherwise:
  text: |
    This is the **scripted model**: it plays fixed replies, while the backends and tools are real.
    It knows these prompts:

    - Fix the failing test
    - Clean up the leftovers
    - Add a command line
    - Explain this project

    For a real model, run `babi serve` without `--demo`.
