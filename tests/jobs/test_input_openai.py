"""Lines in OpenAI's batch format, against the same requests as plain rows."""

from jobs import test_input

worded = test_input.worded

MESSAGES = [{"role": "system", "content": "a\nb"}, {"role": "user", "content": "Hi"}]


def line(name, **body):
    url = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    return {"custom_id": name, "method": "POST", "url": url, "body": {"model": "m", **body}}


def body(row):
    assert (row["error"], row["response"]["status_code"]) == (None, 200)
    return row["response"]["body"]


def test_completions(cpu, worded):
    options = {"prompt": "Hi", "max_tokens": 3, "temperature": 0, "logit_bias": {"65": 100}}
    rows = [line("a", **options, logprobs=2, user="me", stream=False) | {"tag": 1}]
    rows += [options | {"logprobs": True, "top_logprobs": 2}]
    rows += [line("b", **options | {"prompt": [[72, 105]]})]
    row, plain, from_ids = cpu.run(worded, rows).rows
    assert (row["id"], row["custom_id"], row["metadata"]) == ("batch_req_a", "a", {"tag": 1})
    tops = [
        {"A": own} | {rival["token"]: rival["logprob"] for rival in reversed(rivals)}
        for own, rivals in zip(plain["logprobs"], plain["top_logprobs"], strict=True)
    ]
    logprobs = {"tokens": ["A"] * 3, "token_logprobs": plain["logprobs"], "top_logprobs": tops}
    choice = {"index": 0, "text": "AAA", "finish_reason": "length"}
    assert body(row) == {
        "id": "cmpl-a",
        "object": "text_completion",
        "created": 0,
        "model": "m",
        "choices": [choice | {"logprobs": logprobs | {"text_offset": [0, 1, 2]}}],
        "usage": {"prompt_tokens": 2, "completion_tokens": 3, "total_tokens": 5},
    }
    assert body(from_ids)["choices"] == [choice | {"logprobs": None}]


def test_chat(cpu, worded):
    parts = [{"type": "text", "text": text} for text in "ab"]
    messages = [{"role": "developer", "content": parts}, MESSAGES[1]]
    options = {"n": 2, "seed": 1, "logprobs": True, "top_logprobs": 2}
    options |= {"logit_bias": {"65": 100, "66": 100}}
    rows = [line("a", messages=messages, max_completion_tokens=8, **options)]
    rows += [{"messages": MESSAGES, "max_tokens": 8, "temperature": 1, "top_k": 0, **options}]
    [row], [plain] = (cpu.run(worded, [alone]).rows for alone in rows)
    assert body(row)["object"] == "chat.completion"
    assert body(row)["usage"]["prompt_tokens"] == len("system:a\nb|user:Hi|")
    assert body(row)["usage"]["completion_tokens"] == 16
    assert [choice["index"] for choice in body(row)["choices"]] == [0, 1]
    for choice, answer in zip(body(row)["choices"], plain["outputs"], strict=True):
        assert choice["message"]["content"] == answer["text"]
        assert [
            (entry["token"], entry["bytes"], entry["logprob"], len(entry["top_logprobs"]))
            for entry in choice["logprobs"]["content"]
        ] == [
            (letter, [ord(letter)], logprob, 2)
            for letter, logprob in zip(answer["text"], answer["logprobs"], strict=True)
        ]


def test_defaults_are_openais_unless_the_job_speaks(cpu, worded):
    options = {"prompt": "Hi", "seed": 1, "ignore_eos": True}
    rows = [line("a", **options), options | {"max_tokens": 16, "temperature": 1, "top_k": 0}]
    rows += [line("b", messages=[{"role": "user", "content": "a" * 1700}], ignore_eos=True)]
    row, plain, chat = cpu.run(worded, rows).rows
    assert body(row)["choices"][0]["text"] == plain["text"]
    assert body(chat)["usage"]["total_tokens"] == 2048
    settings = {"generation__max_new_tokens": 5, "generation__temperature": 0}
    row, plain = cpu.run(worded, [rows[0], options], **settings).rows
    assert body(row)["choices"][0]["text"] == plain["text"]
    assert body(row)["usage"]["completion_tokens"] == 5


def test_errors(cpu, worded):
    image = [{"role": "user", "content": [{"type": "image_url"}]}]
    cases = [
        (line("a", prompt="a", echo=True), "echo is not implemented"),
        (line("a", prompt="a", best_of=2), "best_of is not implemented"),
        (line("a", prompt=["a", "b"]), "several prompts"),
        (line("a", prompt="a", temperature="hot"), "temperature"),
        (line("a", messages=MESSAGES, reasoning_effort="low"), "reasoning_effort is not"),
        (line("a", messages=MESSAGES, tools=[{}]), "tools is not implemented"),
        (line("a", messages=MESSAGES, response_format={"type": "json_object"}), "response_format"),
        (line("a", messages=image), "image_url"),
        (line("a", messages=5), "messages must be"),
        (line("a", input="a") | {"url": "/v1/embeddings"}, "/v1/embeddings"),
        (line("a", prompt="a") | {"method": "GET"}, "POST"),
        (line("a") | {"body": []}, "with prompt"),
        (b'{"custom_id": "a", "body', "invalid JSON"),
    ]
    result = cpu.attempt(worded, [row for row, _ in cases])
    assert (result.code, result.report["failed_requests"]) == (3, len(cases))
    assert [row["custom_id"] for row in result.rows] == ["a"] * (len(cases) - 1) + [None]
    for number, (row, (_, words)) in enumerate(zip(result.rows, cases, strict=True), 1):
        assert (row["response"]["status_code"], row["error"]["line"]) == (400, number)
        assert words in row["error"]["message"]
        assert row["response"]["body"]["error"]["message"] == row["error"]["message"]
