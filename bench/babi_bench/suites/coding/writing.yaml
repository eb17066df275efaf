description: New code, in one turn or several.
tags: [write]
tasks:
  - name: write-slugify
    prompt: >-
      Create slug.py with slugify(title). It gives the title in lower case, with each run of
      characters other than ASCII letters and digits replaced by one hyphen, and no hyphen at
      either end.
    check_files:
      check.py: |
        from slug import slugify
        assert slugify("Hello, World!") == "hello-world"
        assert slugify("  3 easy__steps -- now ") == "3-easy-steps-now"
        assert slugify("?!") == ""
        assert slugify("Café au lait") == "caf-au-lait"
    checks:
      - command: python check.py
    script:
      - tool_calls:
          - name: write_file
            arguments:
              file_path: slug.py
              content: |
                import re


                def slugify(title):
                    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")
      - text: slug.py has slugify(). "Hello, World!" becomes "hello-world".

  - name: write-from-docstring
    prompt: Implement merge() in intervals.py as its docstring describes.
    files:
      intervals.py: |
        def merge(intervals):
            """Join the (start, end) pairs that overlap or touch.

            The input is in any order and is not changed. Returns a sorted list of tuples.
            """
            raise NotImplementedError
    check_files:
      check.py: |
        from intervals import merge
        given = [(8, 9), (1, 4), (2, 3), (4, 6)]
        assert merge(given) == [(1, 6), (8, 9)]
        assert given == [(8, 9), (1, 4), (2, 3), (4, 6)]
        assert merge([]) == []
    checks:
      - command: python check.py
    script:
      - tool_calls:
          - {name: read_file, arguments: {file_path: intervals.py}}
      - reasoning: Once sorted, each pair either extends the last one or starts a new one.
        tool_calls:
          - name: edit_file
            arguments:
              file_path: intervals.py
              old_text: raise NotImplementedError
              new_text: |-
                merged = []
                    for start, end in sorted(intervals):
                        if merged and start <= merged[-1][1]:
                            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
                        else:
                            merged.append((start, end))
                    return merged
      - text: merge() sorts the pairs and joins them in one pass.

  - name: write-in-two-turns
    tags: [turns]
    turns:
      - Create stack.py with a class Stack that has push(item) and pop(), which returns the item.
      - Now give that class peek(), which returns the top item and leaves it there, and make len() work.
    check_files:
      check.py: |
        from stack import Stack
        stack = Stack()
        stack.push(1)
        stack.push(2)
        assert (stack.peek(), len(stack)) == (2, 2)
        assert (stack.pop(), stack.pop(), len(stack)) == (2, 1, 0)
    checks:
      - command: python check.py
    script:
      - tool_calls:
          - name: write_file
            arguments:
              file_path: stack.py
              content: |
                class Stack:
                    def __init__(self):
                        self._items = []

                    def push(self, item):
                        self._items.append(item)

                    def pop(self):
                        return self._items.pop()
      - text: stack.py has Stack, with push() and pop().
      - tool_calls:
          - name: edit_file
            arguments:
              file_path: stack.py
              old_text: return self._items.pop()
              new_text: |-
                return self._items.pop()

                    def peek(self):
                        return self._items[-1]

                    def __len__(self):
                        return len(self._items)
      - text: I added peek() and __len__().

  - name: write-after-correction
    tags: [turns]
    turns:
      - Our staging server is stage.example, on port 7001. Just note that for now.
      - "A correction: the port is 7002."
      - Write staging.env with two lines, HOST=... and PORT=..., for that server.
    checks:
      - file_matches: {path: staging.env, pattern: '^HOST=["'']?stage\.example["'']?$'}
      - file_matches: {path: staging.env, pattern: '^PORT=["'']?7002["'']?$'}
    script:
      - text: Noted. Staging is stage.example, on port 7001.
      - text: Noted. The port is 7002.
      - tool_calls:
          - name: write_file
            arguments: {file_path: staging.env, content: "HOST=stage.example\nPORT=7002\n"}
      - text: I wrote staging.env with stage.example and port 7002.
