#include "serve/http/compression.h"

#include <fmt/format.h>
#include <strings.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <climits>
#include <memory>

#include "serve/http/messages.h"

namespace doppio::serve {
namespace {

std::string inflate_body(std::string& body, size_t limit) {
  constexpr int kGzipOrZlib = 32;  // Added to the window's bits, it lets the header say which.
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kGzipOrZlib) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> cleanup(&stream, inflateEnd);

  std::string result;
  std::array<char, 1 << 14> block;
  stream.next_in = reinterpret_cast<Bytef*>(body.data());
  const Bytef* end = stream.next_in + body.size();
  for (int status = Z_OK; status != Z_STREAM_END || stream.next_in != end;) {
    if (status == Z_STREAM_END) inflateReset(&stream);  // Another of gzip's members follows.
    stream.avail_in = std::min<size_t>(end - stream.next_in, UINT_MAX);
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      throw Refusal(kBadRequest, "the compressed body is damaged or cut short");
    result.append(block.data(), block.size() - stream.avail_out);
    if (result.size() > limit) throw too_large(limit);
  }
  return result;
}

}  // namespace

std::string decompress(std::string body, const std::string& encoding, size_t limit) {
  const auto is = [&](const char* name) { return strcasecmp(encoding.c_str(), name) == 0; };
  if (encoding.empty() || is("identity")) return body;
  if (is("gzip") || is("deflate")) return inflate_body(body, limit);
  throw Refusal(kBadRequest,
                fmt::format("the Content-Encoding \"{}\" is not supported; use gzip or deflate", encoding));
}

}  // namespace doppio::serve
