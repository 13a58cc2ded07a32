"""Writes an answer as each wire's events, in two parts: a broken stream ends after the first."""

import json

from support.provider_requests import signature


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def write_chat(request, answer):
    head = {"id": f"chatcmpl-{request.number}", "object": "chat.completion.chunk", "created": 1, "model": answer.model}

    def chunk(finish=None, **delta):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    events = [chunk(role="assistant", content=""), *(chunk(content=half) for half in _halves(answer.text))]
    for index, (id, (name, arguments)) in enumerate(zip(answer.ids, answer.calls, strict=True)):
        opening = {"index": index, "type": "function", "function": {"name": name, "arguments": ""}}
        if id is not None:
            opening["id"] = id
        if answer.thinking and not index:
            opening["extra_content"] = {"google": {"thought_signature": signature(answer.thinking)}}
        events.append(chunk(tool_calls=[opening]))
        events += [chunk(tool_calls=[{"index": index, "function": {"arguments": h}}]) for h in _halves(arguments)]
    ending = [chunk(answer.stop or ("length" if answer.cut else "tool_calls" if answer.calls else "stop"))]
    if request.body.get("stream_options", {}).get("include_usage") and not answer.no_usage:
        usage = {
            "prompt_tokens": request.input_tokens,
            "completion_tokens": request.output_tokens,
            "total_tokens": request.billed,
            "prompt_tokens_details": {"cached_tokens": answer.cached},
        }
        ending.append({**head, "choices": [], "usage": usage})
    return events[:2], [*events[2:], *ending, b"data: [DONE]\n\n"]


def write_responses(request, answer):
    response = {"id": f"resp_{request.number}", "object": "response", "created_at": 1, "model": answer.model}
    events, output = [{"type": "response.created", "response": {**response, "status": "in_progress"}}], []

    def item(kind, delta, text, empty, **whole):
        place = {"output_index": len(output)}
        whole = {"type": kind, "id": f"item_{request.number}_{len(output)}", **whole}
        events.append({"type": "response.output_item.added", **place, "item": whole | empty})
        events.extend({"type": delta, **place, "item_id": whole["id"], "delta": half} for half in _halves(text))
        events.append({"type": "response.output_item.done", **place, "item": whole})
        output.append(whole)

    if answer.thinking:
        item("reasoning", "", "", {"encrypted_content": None}, summary=[], encrypted_content=signature(answer.thinking))
    if answer.text:
        message = {"role": "assistant", "content": [{"type": "output_text", "text": answer.text, "annotations": []}]}
        if answer.thinking:
            message["phase"] = "commentary" if answer.calls else "final_answer"
        item("message", "response.output_text.delta", answer.text, {"content": []}, status="completed", **message)
    for id, (name, arguments) in zip(answer.ids, answer.calls, strict=True):
        if name == "exec":  # Codex's, which takes a script and not JSON
            source = "" if answer.cut else json.loads(arguments)["source"]
            delta = "response.custom_tool_call_input.delta"
            item("custom_tool_call", delta, source, {"input": ""}, name=name, call_id=id, input=source)
            continue
        call = {"name": name, "arguments": arguments} | ({} if id is None else {"call_id": id})
        item("function_call", "response.function_call_arguments.delta", arguments, {"arguments": ""}, **call)
    reason = answer.stop or ("max_output_tokens" if answer.cut else None)
    response |= {"status": "incomplete" if reason else "completed", "output": output}
    response["incomplete_details"] = reason and {"reason": reason}
    if not answer.no_usage:
        response["usage"] = {
            "input_tokens": request.input_tokens,
            "output_tokens": request.output_tokens,
            "total_tokens": request.billed,
            "input_tokens_details": {"cached_tokens": answer.cached},
        }
    return events[:3], [*events[3:], {"type": f"response.{response['status']}", "response": response}]


def write_messages(request, answer):
    message = {"id": f"msg_{request.number}", "type": "message", "role": "assistant", "model": answer.model}
    stop = answer.stop or ("max_tokens" if answer.cut else "tool_use" if answer.calls else "end_turn")
    ending = {"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": None}}
    if not answer.no_usage:
        fresh = request.input_tokens - answer.cached
        message["usage"] = {"input_tokens": fresh, "cache_read_input_tokens": answer.cached, "output_tokens": 1}
        ending["usage"] = {"output_tokens": request.output_tokens}
    blocks = []
    if answer.thinking:
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(answer.thinking)]
        deltas.append({"type": "signature_delta", "signature": signature(answer.thinking)})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if answer.text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": h} for h in _halves(answer.text)]))
    for id, (name, arguments) in zip(answer.ids, answer.calls, strict=True):
        block = {"type": "tool_use", "name": name, "input": {}} | ({} if id is None else {"id": id})
        blocks.append((block, [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]))
    events = [{"type": "message_start", "message": {**message, "content": []}}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return events[:3], [*events[3:], {"type": "ping"}, ending, {"type": "message_stop"}]


WRITERS = {"/chat/completions": write_chat, "/responses": write_responses, "/messages": write_messages}
