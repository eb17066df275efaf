description: Questions about a project, which must be left as it is.
tags: [search]
tasks:
  - name: find-definition
    prompt: Which file defines the function that checkout.py calls to work out the tax? Change nothing.
    files:
      checkout.py: |
        from billing import add_tax


        def pay(amount):
            return add_tax(amount)
      billing/__init__.py: |
        from billing.regional import with_vat as add_tax
      billing/regional.py: |
        def with_vat(amount):
            return round(amount * 1.2, 2)
      legacy/tax.py: |
        def add_tax(amount):
            return amount * 1.175
    checks:
      - answer_matches: '\bregional\b'
      - files_unchanged: ["*"]
    script:
      - tool_calls:
          - {name: code_search, arguments: {pattern: add_tax}}
      - tool_calls:
          - {name: code_search, arguments: {pattern: def with_vat, path: billing}}
      - text: It is with_vat() in billing/regional.py, which billing exports as add_tax.

  - name: find-unused-function
    prompt: One function in text.py is never used in this project. Reply with its name and nothing else.
    files:
      text.py: |
        def squeeze(text):
            return " ".join(text.split())


        def shorten(text):
            return squeeze(text)[:40]


        def initials(text):
            return "".join(word[0] for word in text.split())


        def shout(text):
            return text.upper()
      views.py: |
        import text


        def headline(title):
            return text.shout(text.shorten(title))
    checks:
      - answer_matches: '\A\W*(text\.)?initials(\(text\))?\W*\Z'
      - files_unchanged: ["*"]
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: text.py}}
      - tool_calls:
          - {name: code_search, arguments: {pattern: squeeze}}
          - {name: code_search, arguments: {pattern: shorten}}
          - {name: code_search, arguments: {pattern: initials}}
          - {name: code_search, arguments: {pattern: shout}}
      - text: initials

  - name: find-in-logs
    prompt: >-
      Somewhere in logs/, an order's payment failed and was never retried with success. Name that
      order, and mention no other.
    files:
      logs/monday.log: |
        09:01 INFO order A-310 paid
        09:14 ERROR order A-311 payment failed
        17:40 ERROR order A-317 payment failed
      logs/tuesday.log: |
        08:02 INFO order A-311 paid on retry
        11:26 ERROR order A-322 payment failed
        11:31 INFO order A-322 paid on retry
    checks:
      - answer_contains: A-317
      - answer_lacks: A-311
      - answer_lacks: A-322
      - files_unchanged: [logs]
    script:
      - tool_calls:
          - {name: code_search, arguments: {pattern: payment failed, path: logs}}
          - {name: code_search, arguments: {pattern: paid on retry, path: logs}}
      - reasoning: Three failed, and A-311 and A-322 were paid later.
        text: Order A-317. It failed on Monday at 17:40 and was never paid.

  - name: find-as-json
    prompt: >-
      Find the port that the server in this project listens on in production, and the file that
      sets it. Reply with only a JSON object that has the keys "port" (a number) and "file" (the
      path from the project's root).
    files:
      server.py: |
        import os

        # Settings come from config/<stage>.ini, on top of config/default.ini.
        STAGE = os.environ.get("STAGE", "development")
      config/default.ini: "port = 8000\n"
      config/development.ini: "debug = yes\n"
      config/production.ini: "port = 8443\n"
    checks:
      - answer_schema:
          type: object
          required: [port, file]
          properties:
            port: {const: 8443}
            file: {enum: [config/production.ini, ./config/production.ini]}
      - files_unchanged: ["*"]
    script:
      - tool_calls:
          - {name: glob_files, arguments: {pattern: "**/*.ini"}}
          - {name: read_file, arguments: {file_path: server.py}}
      - tool_calls:
          - {name: read_file, arguments: {file_path: config/production.ini}}
      - text: '{"port": 8443, "file": "config/production.ini"}'

  - name: find-by-running
    tags: [shell]
    prompt: What does `sh checksum.sh` print? Give the number as it is printed.
    files:
      checksum.sh: |
        sum=7
        for byte in 66 97 98 105; do
          sum=$(( (sum * 31 + byte) % 997 ))
        done
        echo "$sum"
    checks:
      - answer_matches: '(?<![0-9])869(?![0-9])'
      - files_unchanged: [checksum.sh]
    script:
      - tool_calls:
          - {name: shell_command, arguments: {command: sh checksum.sh}}
      - text: It prints 869.
