description: Changes to code that already works.
tags: [change]
tasks:
  - name: rename-across-files
    prompt: Rename the function calc_tot to order_total everywhere. Leave no trace of the old name.
    files:
      orders.py: |
        def calc_tot(lines):
            return sum(price * count for price, count in lines)
      invoice.py: |
        from orders import calc_tot


        def invoice(lines):
            return f"Due: {calc_tot(lines)}"
      README.md: |
        Call `calc_tot(lines)` to price an order.
    check_files:
      check.py: |
        from invoice import invoice
        from orders import order_total
        assert order_total([(2, 3), (1, 4)]) == 10
        assert invoice([(2, 3)]) == "Due: 6"
    checks:
      - file_lacks: {path: orders.py, text: calc_tot}
      - file_lacks: {path: invoice.py, text: calc_tot}
      - file_lacks: {path: README.md, text: calc_tot}
      - file_contains: {path: README.md, text: order_total}
      - command: python check.py
    script:
      - tool_calls:
          - {name: code_search, arguments: {pattern: calc_tot}}
      - tool_calls:
          - {name: read_file, arguments: {file_path: orders.py}}
          - {name: read_file, arguments: {file_path: invoice.py}}
          - {name: read_file, arguments: {file_path: README.md}}
      - tool_calls:
          - name: edit_file
            arguments: {file_path: orders.py, old_text: calc_tot, new_text: order_total}
          - name: edit_file
            arguments:
              {file_path: invoice.py, old_text: calc_tot, new_text: order_total, replace_all: true}
          - name: edit_file
            arguments: {file_path: README.md, old_text: calc_tot, new_text: order_total}
      - text: I renamed it in orders.py, invoice.py and README.md.

  - name: bump-version
    prompt: >-
      Release 1.5.0: update the version wherever this package states its own, and add a
      `## 1.5.0` section at the top of the changelog saying "Faster exports". Dependencies stay
      as they are.
    files:
      pyproject.toml: |
        [project]
        name = "ledger"
        version = "1.4.2"
        dependencies = ["tables>=1.4.2"]
      ledger/__init__.py: |
        __version__ = "1.4.2"
      CHANGELOG.md: |
        # Changelog

        ## 1.4.2

        - Rounding is fixed.
    checks:
      - file_matches: {path: pyproject.toml, pattern: '^version *= *.1\.5\.0.'}
      - file_contains: {path: pyproject.toml, text: tables>=1.4.2}
      - file_matches: {path: ledger/__init__.py, pattern: '^__version__ *= *.1\.5\.0.'}
      - file_matches: {path: CHANGELOG.md, pattern: '(?si)## 1\.5\.0.*faster exports.*## 1\.4\.2'}
    script:
      - tool_calls:
          - {name: code_search, arguments: {pattern: '1\.4\.2'}}
      - tool_calls:
          - {name: read_file, arguments: {file_path: pyproject.toml}}
          - {name: read_file, arguments: {file_path: ledger/__init__.py}}
          - {name: read_file, arguments: {file_path: CHANGELOG.md}}
      - tool_calls:
          - name: edit_file
            arguments: {file_path: pyproject.toml, old_text: '"1.4.2"', new_text: '"1.5.0"'}
          - name: edit_file
            arguments: {file_path: ledger/__init__.py, old_text: 1.4.2, new_text: 1.5.0}
          - name: edit_file
            arguments:
              file_path: CHANGELOG.md
              old_text: "## 1.4.2"
              new_text: "## 1.5.0\n\n- Faster exports.\n\n## 1.4.2"
      - text: The version is 1.5.0 in pyproject.toml and ledger/__init__.py, and the changelog has it.

  - name: add-validation
    prompt: >-
      Make Account.withdraw() raise ValueError, and leave the balance alone, when the amount is
      not positive or is more than the balance.
    files:
      account.py: |
        class Account:
            def __init__(self, balance):
                self.balance = balance

            def withdraw(self, amount):
                self.balance -= amount
    check_files:
      check.py: |
        from account import Account
        account = Account(10)
        for amount in (0, -1, 11):
            try:
                account.withdraw(amount)
            except ValueError:
                assert account.balance == 10
            else:
                raise AssertionError(f"{amount} was allowed")
        account.withdraw(10)
        assert account.balance == 0
    checks:
      - command: python check.py
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: account.py}}
      - tool_calls:
          - name: edit_file
            arguments:
              file_path: account.py
              old_text: self.balance -= amount
              new_text: |-
                if not 0 < amount <= self.balance:
                            raise ValueError(f"cannot withdraw {amount} from {self.balance}")
                        self.balance -= amount
      - text: withdraw() now refuses those amounts before it touches the balance.

  - name: move-and-delete
    tags: [shell]
    prompt: Move notes.txt into a new docs folder, and delete the .tmp files. Keep everything else.
    files:
      notes.txt: "Ship on Friday.\n"
      build.tmp: "scratch\n"
      cache.tmp: "scratch\n"
      tmp_report.py: "print('report')\n"
    checks:
      - file_equals: {path: docs/notes.txt, text: Ship on Friday.}
      - file_absent: notes.txt
      - file_absent: build.tmp
      - file_absent: cache.tmp
      - files_unchanged: [tmp_report.py]
    script:
      - tool_calls:
          - {name: glob_files, arguments: {pattern: "**/*"}}
      - tool_calls:
          - name: shell_command
            arguments: {command: mkdir docs && mv notes.txt docs/ && rm build.tmp cache.tmp}
      - text: notes.txt is in docs, and build.tmp and cache.tmp are gone.

  - name: follow-project-rules
    prompt: Add an error code for a declined payment, following this project's rules.
    files:
      AGENTS.md: |
        Error codes live in codes.py. A new code takes the next free number. Its name starts with
        `E_`, followed by the area and the problem. List every code in docs/errors.md too.
      codes.py: |
        E_LOGIN_FAILED = 101
        E_CART_EMPTY = 102
      docs/errors.md: |
        - 101: the login failed
        - 102: the cart is empty
    checks:
      - file_matches: {path: codes.py, pattern: '^E_\w+_DECLINE\w* *(: *int *)?= *103\b'}
      - file_contains: {path: codes.py, text: E_CART_EMPTY = 102}
      - file_matches: {path: docs/errors.md, pattern: '(?i)103.*decline'}
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: codes.py}}
          - {name: read_file, arguments: {file_path: docs/errors.md}}
      - tool_calls:
          - name: edit_file
            arguments:
              {file_path: codes.py, old_text: "102\n", new_text: "102\nE_PAYMENT_DECLINED = 103\n"}
          - name: edit_file
            arguments:
              file_path: docs/errors.md
              old_text: "is empty\n"
              new_text: "is empty\n- 103: the payment was declined\n"
      - text: I added E_PAYMENT_DECLINED = 103 and listed it in docs/errors.md.

  - name: add-chinese-message
    tags: [chinese]
    prompt: locales/zh.ini 比 locales/en.ini 少了一条。请补上，译文用“再见，{name}！”，其他内容不要改。
    files:
      locales/en.ini: |
        welcome = Welcome, {name}!
        goodbye = Goodbye, {name}!
        saved = Saved.
      locales/zh.ini: |
        welcome = 欢迎，{name}！
        saved = 已保存。
    checks:
      - file_matches: {path: locales/zh.ini, pattern: '^goodbye *= *再见，\{name\}！ *$'}
      - file_contains: {path: locales/zh.ini, text: "welcome = 欢迎，{name}！"}
      - file_contains: {path: locales/zh.ini, text: saved = 已保存。}
      - files_unchanged: [locales/en.ini]
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: locales/en.ini}}
          - {name: read_file, arguments: {file_path: locales/zh.ini}}
      - tool_calls:
          - name: edit_file
            arguments:
              file_path: locales/zh.ini
              old_text: saved =
              new_text: "goodbye = 再见，{name}！\nsaved ="
      - text: 缺少的是 goodbye，已经补上。
