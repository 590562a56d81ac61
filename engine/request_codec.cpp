#include "engine/request_codec.h"

#include <algorithm>

#include "engine/decoding/options.h"
#include "engine/decoding/read_options.h"

namespace spillway {
namespace {

constexpr int64_t kDefaultNewTokens = 256;

bool has(const Json& fields, std::string_view name) {
  return fields.contains(name) && !fields[name].is_null();
}

// Cuts the text between the special tokens that the tokenizer puts round every text.
void truncate(Tokens& tokens, int64_t length, bool from_left, const Tokens& frame) {
  const int64_t excess = std::ssize(tokens) - length;
  if (from_left) {
    const int64_t kept =
        std::min(std::ranges::mismatch(tokens, frame).in1 - tokens.begin(), length - 1);
    tokens.erase(tokens.begin() + kept, tokens.begin() + kept + excess);
  } else {
    const auto differs =
        std::mismatch(tokens.rbegin(), tokens.rend(), frame.rbegin(), frame.rend()).first;
    const int64_t kept = std::min(differs - tokens.rbegin(), length - 1);
    tokens.erase(tokens.end() - kept - excess, tokens.end() - kept);
  }
}

auto stop_test(const Tokenizer& tokenizer, const std::vector<std::string>& stops) {
  // A token has at least one byte, and a few more keep the window's cut edge out of the way.
  const size_t window = std::ranges::max_element(stops, {}, &std::string::size)->size() + 4;
  return [&tokenizer, stops, window](std::span<const int32_t> tokens) {
    const auto holds_stop = [&](std::span<const int32_t> part) {
      const std::string text = tokenizer.decode(part, /*skip_special_tokens=*/false);
      return std::ranges::any_of(
          stops, [&](const std::string& stop) { return text.find(stop) != std::string::npos; });
    };
    return holds_stop(tokens.last(std::min(window, tokens.size()))) && holds_stop(tokens);
  };
}

}  // namespace

RequestCodec::RequestCodec(const std::filesystem::path& model_folder, const ModelSpec& spec,
                           Generation generation, std::time_t local_time)
    : spec_(spec),
      local_time_(local_time),
      generation_(std::move(generation)),
      tokenizer_(Tokenizer::load(model_folder)) {
  if (tokenizer_) chat_template_ = ChatTemplate::load(model_folder, tokenizer_->special_tokens());
}

Tokens RequestCodec::read_prompt(const Json& fields, const Json& options) const {
  for (const auto& option : options.items()) {
    with_code("invalid_option", [&] { check_option(option.key(), option.value()); });
  }
  if (std::ranges::count_if(kPromptFields, [&](auto name) { return has(fields, name); }) != 1) {
    reject("invalid_row", "a row needs exactly one of prompt, messages and prompt_token_ids");
  }
  if (has(fields, "prompt")) {
    if (!fields["prompt"].is_string()) reject("invalid_prompt", "prompt must be a string");
    return encode(fields["prompt"], true);
  }
  if (has(fields, "messages")) {
    const Json& messages = fields["messages"];
    const auto is_message = [](const Json& message) { return message.contains("role"); };
    if (!messages.is_array() || messages.empty() || !std::ranges::all_of(messages, is_message)) {
      reject("invalid_prompt", "messages must be a list of objects, each with a role");
    }
    if (!chat_template_)
      reject("invalid_prompt",
             "this model has no chat template; give a prompt instead of messages");
    const Generation generation = generation_.with_row(options);
    const Conversation conversation{messages, generation.value({"tools"}),
                                    generation.value({"chat_template_kwargs"}), local_time_};
    // The template writes the special tokens itself.
    return encode(with_code("chat_template", [&] { return chat_template_->render(conversation); }),
                  false);
  }
  const Json& ids = fields["prompt_token_ids"];
  if (!ids.is_array() ||
      !std::ranges::all_of(ids, [](const Json& id) { return is_integer_in(id, 0, INT32_MAX); })) {
    reject("invalid_prompt", "prompt_token_ids must be a list of token ids");
  }
  return ids.get<Tokens>();
}

Request RequestCodec::make_request(Tokens prompt, const Json& options, const Json& id) const {
  if (prompt.empty()) reject("empty_prompt", "the prompt has no tokens");
  const Generation generation = generation_.with_row(options);
  Request request = with_code("invalid_option", [&] { return read_options(generation, id); });
  // Some checkpoints name an end token that they do not have.
  std::erase_if(request.end_tokens, [&](int32_t token) { return token >= spec_.vocabulary; });
  request.prompt.tokens = std::move(prompt);
  if (spec_.encoder) {
    const Json& start = generation.value({"decoder_start_token_id"});
    if (start.is_null())
      reject("invalid_option", "the checkpoint names no decoder_start_token_id; set one");
    request.prompt.source = std::exchange(request.prompt.tokens, {start.get<int32_t>()});
  }

  read_choices(generation, request);
  fit_context(generation, request);
  request.prompt.root = spec_.prefix_root(request.prompt.length());
  if (!request.constraints.choices.empty()) {
    // These could ban every choice, and are often the checkpoint's own.
    request.constraints.no_repeat_ngram_size = 0;
    request.constraints.min_new_tokens = 0;
  }
  if (!request.display.stop_strings.empty() && request.constraints.choices.empty()) {
    if (!tokenizer_)
      reject("invalid_option", "this model has no tokenizer, which stop strings need");
    request.reaches_stop = stop_test(*tokenizer_, request.display.stop_strings);
  }
  request.prompt_logprobs =
      generation.get({"prompt_logprobs"}, request.max_new_tokens == 0 && !spec_.encoder);
  if (request.prompt_logprobs && spec_.encoder) {
    reject("invalid_option",
           "an encoder gives its prompt no probabilities, so there are no prompt_logprobs");
  }
  check_tokens(request);
  return request;
}

Tokens RequestCodec::encode(const std::string& text, bool add_special_tokens) const {
  if (!tokenizer_) reject("invalid_prompt", "this model has no tokenizer; give prompt_token_ids");
  return with_code("invalid_prompt", [&] { return tokenizer_->encode(text, add_special_tokens); });
}

void RequestCodec::read_choices(const Generation& generation, Request& request) const {
  auto& choices = request.display.choices;
  for (const Json& text : generation.value({"choices"})) {
    if (!tokenizer_) reject("invalid_option", "this model has no tokenizer, which choices need");
    if (choices.emplace_back(encode(text, false), text).first.empty())
      reject("invalid_option", "the choice {} has no tokens", dump_json(text));
  }
  std::ranges::stable_sort(choices, {},
                           [](const auto& choice) -> const Tokens& { return choice.first; });
  std::vector<Tokens>& sorted = request.constraints.choices;
  for (const auto& [tokens, text] : choices) {
    if (!sorted.empty() && sorted.back() == tokens) continue;
    const bool continues =
        !sorted.empty() && std::ranges::mismatch(sorted.back(), tokens).in1 == sorted.back().end();
    if (continues && request.end_tokens.empty()) {
      reject("invalid_option",
             "another choice is the start of \"{}\", and only an end token could tell them apart",
             text);
    }
    sorted.push_back(tokens);
  }
}

void RequestCodec::fit_context(const Generation& generation, Request& request) const {
  Prompt& prompt = request.prompt;
  // Most strategies never feed the last token back.
  const int64_t positions = spec_.context_tokens + (request.strategy == Strategy::contrast ? 0 : 1);
  const auto limit_of = [&] {
    const std::vector<Tokens>& choices = request.constraints.choices;
    if (!choices.empty())
      return Generation::Length{std::ssize(*std::ranges::max_element(choices, {}, &Tokens::size)),
                                true};
    const auto limit = generation.length({"max_new_tokens", "max_tokens"}, "max_length",
                                         std::ssize(prompt.tokens));
    return limit && (limit->is_users || limit->new_tokens > 0)
               ? *limit
               : Generation::Length{kDefaultNewTokens};
  };

  if (const Json& side = generation.value({"truncate"}); !side.is_null() && side != false) {
    // A default length cuts no prompt that fits, and leaves half of the context to one that does
    // not.
    const Generation::Length limit = limit_of();
    const int64_t wanted = std::max<int64_t>(
        limit.is_users ? limit.new_tokens : std::min(limit.new_tokens, spec_.context_tokens / 2),
        1);
    Tokens& tokens = spec_.encoder ? prompt.source : prompt.tokens;
    if (const int64_t most = spec_.encoder ? spec_.context_tokens : positions - wanted;
        most > 0 && std::ssize(tokens) > (limit.is_users ? most : spec_.context_tokens)) {
      truncate(tokens, most, side == true ? !spec_.encoder : side == "left",
               tokenizer_ ? encode("", true) : Tokens());
    }
  }

  const int64_t prompt_tokens = std::ssize(prompt.tokens);
  const int64_t room = positions - prompt_tokens;
  const Generation::Length limit = limit_of();
  if (prompt.length() > spec_.context_tokens || room < 1) {
    reject("prompt_too_long",
           "the prompt has {} tokens, and the model's context is {}; set truncate to cut it",
           prompt.length(), spec_.context_tokens);
  }
  if (limit.new_tokens < 0)
    reject("prompt_too_long", "the prompt has {} tokens, more than max_length", prompt_tokens);
  if (limit.is_users && limit.new_tokens > room) {
    reject("prompt_too_long",
           "the prompt has {} tokens, so the model's context of {} leaves room for {} new ones, "
           "not {}",
           prompt_tokens, spec_.context_tokens, room, limit.new_tokens);
  }
  request.max_new_tokens = std::min(limit.new_tokens, room);
  if (const auto least = generation.length({"min_new_tokens"}, "min_length", prompt_tokens);
      least && !request.end_tokens.empty()) {
    request.constraints.min_new_tokens = least->new_tokens;
  }
}

void RequestCodec::check_tokens(const Request& request) const {
  const auto check = [&](const char* code, std::string_view where,
                         std::span<const int32_t> tokens) {
    for (const int32_t token : tokens) {
      if (token >= spec_.vocabulary)
        reject(code, "token {} in {} is outside the model's vocabulary of {}", token, where,
               spec_.vocabulary);
    }
  };
  check("invalid_prompt", "the prompt", request.prompt.tokens);
  check("invalid_prompt", "the prompt", request.prompt.source);
  const Constraints& constraints = request.constraints;
  for (const Tokens& word : constraints.bad_words) check("invalid_option", "bad_words_ids", word);
  for (const Tokens& choice : constraints.choices) check("invalid_option", "choices", choice);
  for (const auto& [token, bias] : constraints.logit_bias)
    check("invalid_option", "logit_bias", {&token, 1});
}

}  // namespace spillway
