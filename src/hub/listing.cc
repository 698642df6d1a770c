#include "hub/listing.h"

#include "core/error.h"
#include "formats/json.h"

namespace doppio::hub {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;
constexpr size_t kMostFiles = 200'000;
constexpr int64_t kLargestFile = int64_t{1} << 44;  // So that the sum of all has 64 bits.
constexpr int64_t kRecordVersion = 1;

bool is_hash(std::string_view characters, size_t digits) {
  return characters.size() == digits && characters.find_first_not_of("0123456789abcdef") == characters.npos;
}

bool stays_inside(const std::string& name) {
  const std::string padded = '/' + name + '/';
  const auto has = [&](std::string_view part) { return padded.find(part) != std::string::npos; };
  return !has("//") && !has("/./") && !has("/../") && !has({"\0", 1});
}

void add_listed(Listing& listing, const std::string& name, int64_t size, const std::string& git_hash,
                const std::string& sha256) {
  if (!stays_inside(name))
    fail(Fault::kInvalidFile, "{:.200} is no file name inside the model", quote_json(name));
  if (!is_hash(git_hash, kSha1Digits) || !(sha256.empty() || is_hash(sha256, kSha256Digits)))
    fail(Fault::kInvalidFile, "the hash of \"{:.200}\" is malformed", name);
  if (size < 0 || size > kLargestFile)
    fail(Fault::kInvalidFile, "\"{:.200}\" cannot have {} bytes", name, size);
  if (listing.size() == kMostFiles) fail(Fault::kLimit, "a model can have at most {} files", kMostFiles);
  listing[name] = {static_cast<uint64_t>(size), git_hash, sha256};
}

}  // namespace

bool is_commit(std::string_view characters) { return is_hash(characters, kSha1Digits); }

std::string parse_commit(std::string_view answer) {
  std::string commit = Json::parse(answer).string("sha");
  if (!is_commit(commit)) fail(Fault::kInvalidFile, "{:.100} is no commit", quote_json(commit));
  return commit;
}

bool add_tree_page(std::string_view answer, Listing& listing) {
  const Json page = Json::parse(answer);
  for (const Json& entry : page.as_items("the list of files")) {
    if (entry.string("type") != "file") continue;
    const std::string sha256 = entry.has("lfs") ? entry["lfs"].string("oid") : "";
    if (sha256.starts_with('*')) return false;
    add_listed(listing, entry.string("path"), entry["lfs"].integer("size", entry.integer("size")),
               entry.string("oid"), sha256);
  }
  return true;
}

std::string parse_next_page(std::string_view header) {
  const size_t relation = std::min(header.find("rel=\"next\""), header.find("rel=next"));
  if (relation == header.npos) return {};
  const size_t end = header.rfind('>', relation);
  const size_t start = header.rfind('<', end);
  if (end == header.npos || start == header.npos) fail(Fault::kInvalidFile, "its Link header is malformed");
  return std::string(header.substr(start + 1, end - start - 1));
}

Listing parse_tree_record(std::string_view record) {
  const Json root = Json::parse(record);
  if (root.integer("format_version") != kRecordVersion) fail(Fault::kUnsupported, "the record is too new");
  Listing listing;
  for (const auto& [name, file] : root.members("files")) {
    add_listed(listing, name, file.integer("lfs_size", file.integer("size")), file.string("blob_id"),
               file.string("lfs_sha256", ""));
  }
  return listing;
}

std::string serialize_tree_record(const Listing& listing) {
  std::string files;
  for (const auto& [name, file] : listing) {
    files +=
        text(R"({}{}:{{"size":{},"blob_id":"{}"{}}})", files.empty() ? "" : ",", quote_json(name), file.size,
             file.git_hash, file.sha256.empty() ? "" : text(R"(,"lfs_sha256":"{}")", file.sha256));
  }
  return text(R"({{"format_version":{},"files":{{{}}}}})", kRecordVersion, files);
}

FileNames names_in(const Listing& listing) {
  FileNames names;
  for (const auto& entry : listing) names.insert(names.end(), entry.first);
  return names;
}

}  // namespace doppio::hub
