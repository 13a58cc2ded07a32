"""Effort, parameters, headers and output schemas, as each wire sends them."""

import pytest
from support.conversations import CHAT, MESSAGES, READ, RESPONSES, begin, failure, on_every_wire
from support.provider import Answer, call
from support.sdk_types import conforms, request_type

from relevo.domain.errors import UsageError
from relevo.domain.messages import Image, ToolSpec, User
from relevo.models import families, schemas

SONNET, SOL = "anthropic/claude-sonnet-5-6", "openai/gpt-6.2-sol"
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


def effort_of(request):
    body = request.body
    return body.get("reasoning_effort") or (body.get("reasoning") or body.get("output_config") or {}).get("effort")


async def send(models, model, tools=(READ,), use_tools=True, **terms):
    conversation = models.open(model, "Be exact.", tools, **terms)
    conversation.add(User("Count."))
    return await conversation.send(100, use_tools=use_tools)


@on_every_wire
async def test_a_run_sends_its_effort_parameters_and_headers(site, provider, model):
    site.env["TEAM"] = "heron"
    site.configure(
        f'[models."{model}"]\nparameters = {{ metadata = {{ user_id = "a" }} }}\nheaders.X-Team = "${{TEAM}}"'
    )
    provider.on("[root]", "Done.")
    await site.run(model=model, effort="high")
    (request,) = provider.requests
    assert (effort_of(request), request.body["metadata"], request.headers["x-team"]) == (
        "high",
        {"user_id": "a"},
        "heron",
    )
    assert conforms(request.body, request_type(request.path))


@pytest.mark.parametrize(
    ("model", "in_a_turn", "in_a_last_call"),
    [
        (SONNET, "high", "low"),
        (SOL, "high", "low"),
        ("openrouter/anthropic/claude-sonnet-5.6", "high", "low"),
        ("litellm/anthropic/claude-sonnet-5-5", "high", "low"),
        ("anthropic/claude-sonnet-4-6", "high", "high"),
        ("anthropic/claude-sonnet-4-5-20250929", None, None),
        ("anthropic/claude-opus-4-20250514", None, None),
        ("openai/gpt-4.1", None, None),
        (CHAT, "high", "high"),
        ("litellm/openai/scripted", "high", "high"),
    ],
)
async def test_effort_suits_the_model_and_the_call(provider, models, model, in_a_turn, in_a_last_call):
    provider.on("", "Done.")
    await send(models, model, effort="high")
    await send(models, model, effort="high", use_tools=False)
    assert list(map(effort_of, provider.requests)) == [in_a_turn, in_a_last_call]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("parameters.max_tokens = 9", "the output cap"),
        ("parameters.extra_body.n = 2", "the price"),
        ('parameters.model = "x"', "the model"),
        ("parameters.tools = []", "the tools"),
        ("parameters.seed = 2027-01-01", "JSON cannot hold"),
        ('headers.Host = "x"', "cannot be set"),
        ('headers.a = "${UNSET}"', "needs UNSET"),
        ('headers.a = "x\\r\\nb: y"', "no header has"),
    ],
)
async def test_a_setting_that_cannot_be_sent_is_refused_before_the_run(site, provider, setting, cause):
    site.configure(f'[models."{CHAT}"]\n{setting}')
    with pytest.raises(UsageError, match=cause):
        await site.run()
    assert not provider.requests


async def test_anthropics_workspace_header_is_named_and_read(site, provider, models):
    refusal = Answer(status=400, message="anthropic-workspace-id is required for this API key")
    provider.on("", lambda request: "Done." if request.headers["anthropic-workspace-id"] == "w:1" else refusal)
    assert "ANTHROPIC_CUSTOM_HEADERS" in str(await failure(models, MESSAGES))
    site.env["ANTHROPIC_CUSTOM_HEADERS"] = "X-Other: a\r\nAnthropic-Workspace-Id: w:1\n"
    assert (await site.run(model=MESSAGES)).answer == "Done."


@pytest.mark.parametrize("model", [SONNET, SOL, CHAT, RESPONSES])
async def test_an_output_schema_is_enforced_by_the_provider_until_it_refuses(provider, models, model):
    def has_schema(request):
        return "'json_schema'" in str(request.body)

    tools = (READ,) if model in (SONNET, SOL) else ()
    provider.on("", '{"count": 1}')
    await send(models, model, tools, schema=COUNT, effort="low")
    (request,) = provider.requests
    assert has_schema(request) and effort_of(request) == "low" and conforms(request.body, request_type(request.path))
    provider.on("", lambda request: Answer(status=400) if has_schema(request) else '{"count": 2}')
    assert [(await send(models, model, tools, schema=COUNT)).text for _ in range(2)] == ['{"count": 2}'] * 2
    assert list(map(has_schema, provider.requests)) == [True, True, False, False]


async def test_an_open_model_with_tools_is_not_held_to_the_schema(provider, models):
    provider.on("", "{}")
    await send(models, CHAT, schema=COUNT)
    assert "response_format" not in provider.requests[0].body


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"type": "array", "items": COUNT},
        COUNT | {"required": []},
        COUNT | {"additionalProperties": True},
        COUNT | {"properties": {"count": {"type": "integer", "minimum": 1}}},
        COUNT | {"properties": {"count": True}},
    ],
)
def test_a_schema_that_providers_cannot_enforce_is_left_to_our_check(schema):
    assert schemas.enforceable(schema) is None


@on_every_wire
async def test_alternatives_at_the_top_of_a_tools_schema_are_pooled(provider, models, model):
    by_name = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
    shape = {"allOf": [COUNT], "oneOf": [{"$ref": "#/$defs/a"}, READ.parameters], "$defs": {"a": by_name}}
    provider.on("", "Done.")
    await send(models, model, [ToolSpec("find", "", shape)])
    tool = provider.requests[0].body["tools"][0]
    sent = tool.get("input_schema") or tool.get("function", tool)["parameters"]
    assert not sent.keys() & {"allOf", "oneOf"}
    assert (set(sent["properties"]), sent["required"]) == ({"count", "name", "path"}, ["count"])


async def test_gemini_writes_a_free_object_as_text(provider, models):
    task = {"type": "object", "properties": {"schema": {"type": "object"}}}
    shape = {"type": "object", "properties": {"tasks": {"type": "array", "items": task}}}
    provider.on("", call("plan", tasks=[{"schema": '{"a": 1}'}]))
    reply = await send(models, "openrouter/google/gemini-4-hydrogen", [ToolSpec("plan", "", shape)])
    sent = provider.requests[0].body["tools"][0]["function"]["parameters"]
    assert sent["properties"]["tasks"]["items"]["properties"]["schema"]["type"] == "string"
    assert reply.calls[0].arguments == '{"tasks":[{"schema":{"a":1}}]}'


@pytest.mark.parametrize("is_served", [True, False])
async def test_openais_models_use_responses_wherever_it_is_served(provider, models, is_served):
    provider.on("", lambda request: "Done." if is_served or "chat" in request.path else Answer(status=404))
    assert [(await begin(models, SOL).send(100)).text for _ in range(2)] == ["Done."] * 2
    wires = [request.path.rpartition("/")[2] for request in provider.requests]
    assert wires == (["responses"] * 2 if is_served else ["responses", "completions", "completions"])
    assert provider.requests[-1].body["prompt_cache_key"] == provider.requests[-2].body["prompt_cache_key"]
    assert all(conforms(request.body, request_type(request.path)) for request in provider.requests)


@pytest.mark.parametrize(
    ("name", "size", "charged"),
    [
        ("claude-sonnet-5-6", (960, 540), 703),
        ("claude-3-haiku", (1092, 1092), 1590),
        ("gpt-4o", (768, 2000), 1445),
        ("gpt-4o-mini", (1024, 1024), 25_501),
        ("gpt-4.1-nano", (1024, 1024), 2520),
        ("gemini-2.5-flash", (960, 540), 1548),
        ("pixtral", (1024, 1024), 4160),
    ],
)
def test_an_images_bound_covers_the_published_charge(name, size, charged):
    assert charged <= families.most_tokens(name, Image("", "image/png", *size)) <= 3 * charged
