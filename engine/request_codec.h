#pragma once

#include <array>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "engine/decoding/generation.h"
#include "engine/decoding/request.h"
#include "engine/model/spec.h"
#include "engine/text/template/chat_template.h"
#include "engine/text/tokenizer/tokenizer.h"

namespace spillway {

// What is wrong with one request. It does not stop the others.
class RequestError : public Error {
 public:
  RequestError(const char* code, const std::string& message) : Error(message), code_(code) {}
  const char* code() const { return code_; }

 private:
  const char* code_;
};

template <typename... Args>
[[noreturn]] void reject(const char* code, fmt::format_string<Args...> format, Args&&... args) {
  throw RequestError(code, fmt::format(format, std::forward<Args>(args)...));
}

// Runs `work`, and gives any Error from it a code.
template <typename Work>
auto with_code(const char* code, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    throw RequestError(code, error.what());
  }
}

inline constexpr std::array<std::string_view, 3> kPromptFields{"prompt", "messages",
                                                               "prompt_token_ids"};

// Between what users write and what the engine takes and gives, for one model and job. `options`
// are a request's own generation options, as an object. Every method may throw RequestError.
class RequestCodec {
 public:
  // Chat templates take `local_time` for the present.
  RequestCodec(const std::filesystem::path& model_folder, const ModelSpec& spec,
               Generation generation, std::time_t local_time);

  // Checks the options, and returns the tokens of the one prompt field that `fields` has.
  std::vector<int32_t> read_prompt(const Json& fields, const Json& options) const;
  // The same arguments always give the same request. It refers to this codec.
  Request make_request(std::vector<int32_t> prompt, const Json& options, const Json& id) const;
  // The fields of a result: text, token_ids, finish_reason, prompt_tokens and those asked for.
  Json write_result(const Request& request, const Completion& completion) const;

  // One token's text, special or not.
  std::string token_text(int32_t token) const;

 private:
  std::vector<int32_t> encode(const std::string& text, bool add_special_tokens) const;
  void read_choices(const Generation& generation, Request& request) const;
  void fit_context(const Generation& generation, Request& request) const;
  void check_tokens(const Request& request) const;
  Json write_answer(const Request& request, const Answer& answer) const;

  ModelSpec spec_;
  std::time_t local_time_;
  Generation generation_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> chat_template_;
};

}  // namespace spillway
