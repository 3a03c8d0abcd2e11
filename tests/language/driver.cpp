// Serves the Python checks. Each line of its input is a request in JSON, and gets a line in JSON.
#include <chrono>
#include <gradwell/language.hpp>
#include <iostream>

namespace language = gradwell::language;
using Json = nlohmann::json;

namespace {

Json encode_batch(const language::Tokenizer& tokenizer, const Json& request) {
  language::BatchOptions options{request.value("add_special_tokens", true), request.value("truncation", false),
                                 request.value("max_length", 0), request.value("pad_to_multiple_of", 1),
                                 request.value("padding_side", "")};
  if (request.contains("pad_token_id")) options.pad_token_id = request["pad_token_id"].get<std::int64_t>();
  const auto [ids, mask] = tokenizer.encode_batch(request.at("batch"), options);
  return {{"length", ids.size(1)}, {"ids", ids.to_vector()}, {"mask", mask.to_vector()}};
}

Json decode(const language::Tokenizer& tokenizer, const std::vector<std::int64_t>& ids, bool skips) {
  language::TextStream stream;
  std::string streamed;
  for (const std::int64_t id : ids) streamed += stream.push(tokenizer.bytes_of(id));
  return {{"text", tokenizer.decode(ids, {skips})}, {"streamed", streamed + stream.finish()}};
}

Json answer(std::optional<language::Tokenizer>& tokenizer, const Json& request) {
  if (request.contains("load")) tokenizer = language::Tokenizer::from_pretrained(request["load"].get<std::string>());
  if (!tokenizer) throw gradwell::Error("no tokenizer is loaded");
  if (request.contains("batch")) return encode_batch(*tokenizer, request);
  if (request.contains("decode")) return decode(*tokenizer, request["decode"], request.value("skip", false));
  const std::string text = request.value("encode", "");
  const auto start = std::chrono::steady_clock::now();
  const std::vector<std::int64_t> ids = tokenizer->encode(text);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return {{"ids", ids}, {"seconds", taken.count()}};
}

}  // namespace

int main() try {
  std::optional<language::Tokenizer> tokenizer;
  for (std::string line; std::getline(std::cin, line); std::cout.flush()) {
    try {
      std::cout << answer(tokenizer, Json::parse(line)) << '\n';
    } catch (const gradwell::Error& error) {
      std::cout << Json{{"error", error.what()}} << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
