// The end of docs/operators.md is generated from the registry. DOPPIO_UPDATE_MANUAL=1 rewrites it.
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <utility>

#include "graph/schema.h"

namespace doppio {
namespace {

constexpr std::string_view kHeading = "## Supported operators\n";
constexpr size_t kLineWidth = 110;

std::string list_operators() {
  std::map<std::string_view, std::vector<std::string_view>> domains;
  for (const Schema* schema : all_schemas()) {
    const size_t start = schema->name.rfind('.') + 1;
    domains[schema->name.substr(0, std::max<size_t>(start, 1) - 1)].push_back(schema->name.substr(start));
  }
  domains.erase("doppio");

  std::string page(kHeading);
  for (const auto& [domain, names] : domains) {
    page += text("\n### {}\n\n", domain.empty() ? "The default domain" : domain);
    std::string line;
    for (const std::string_view name : names) {
      if (line.size() + name.size() + 2 > kLineWidth) page += std::exchange(line, {}) + '\n';
      line += text("{}{}{}", line.empty() ? "" : " ", name, name == names.back() ? '.' : ',');
    }
    page += line + '\n';
  }
  return page;
}

TEST(OperatorManual, ListsExactlyTheRegistry) {
  std::stringstream stream;
  stream << std::ifstream(DOPPIO_MANUAL).rdbuf();
  const std::string page = stream.str();
  const size_t start = page.find(kHeading);
  ASSERT_NE(start, std::string::npos);
  if (std::getenv("DOPPIO_UPDATE_MANUAL") != nullptr) {
    std::ofstream(DOPPIO_MANUAL) << page.substr(0, start) << list_operators();
    GTEST_SKIP() << "rewrote " << DOPPIO_MANUAL;
  }
  EXPECT_EQ(page.substr(start), list_operators()) << "run this test with DOPPIO_UPDATE_MANUAL=1";
}

TEST(Registry, NamesEachOperatorOnce) {
  const auto schemas = all_schemas();
  for (size_t index = 1; index < schemas.size(); ++index)
    EXPECT_LT(schemas[index - 1]->name, schemas[index]->name);
}

}  // namespace
}  // namespace doppio
