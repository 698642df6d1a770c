// The filters that work on a collection, and the choice among all filters.
#include <algorithm>

#include "core/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/letters.h"
#include "text/jinja/library.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace doppio::jinja {
namespace {

using Type = Value::Type;

Values split_path(const Value& path, const char* separator) {
  return split(path.as_text(), Value::string(separator), -1, Side::kLeft);
}

// `path` may be undefined, an index, or keys joined by dots.
Value follow(Value item, const Value& path, const Value& fallback = {}) {
  if (path.is_absent()) return item;
  for (const Value& key : path.is(Type::kString) ? split_path(path, ".") : Values{path}) {
    item = subscript(item, key.is(Type::kString) ? parse_number(key.as_string()).value_or(key) : key);
    if (item.is(Type::kUndefined) && !fallback.is_absent()) item = fallback;
  }
  return item;
}

// `paths` may be several, joined by commas.
Value sort_key(const Value& item, const Value& paths, const Value& is_case_sensitive,
               const Value& fallback = {}) {
  Values keys;
  for (const Value& path : paths.is(Type::kString) ? split_path(paths, ",") : Values{paths}) {
    const Value key = follow(item, path, fallback);
    const bool lowers = key.is(Type::kString) && !is_case_sensitive.is_true();
    keys.push_back(lowers ? Value::string(change_case(key.as_text(), Case::kLower)) : key);
  }
  return Value::list(std::move(keys));
}

Values sorted(const Values& items, const Value& path, const Value& is_case_sensitive, bool is_reversed,
              const Value& fallback = {}) {
  Entries keyed;
  for (const Value& item : items) keyed.emplace_back(sort_key(item, path, is_case_sensitive, fallback), item);
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& left, const auto& right) {
    return is_reversed ? right.first < left.first : left.first < right.first;
  });
  Values result;
  for (const auto& entry : keyed) result.push_back(entry.second);
  return result;
}

Arguments without_first(Arguments arguments) {
  if (arguments.positional.empty()) reject("an argument is missing");
  arguments.positional.erase(arguments.positional.begin());
  return arguments;
}

// select, reject, selectattr and rejectattr.
Value choose(std::string_view name, const Value& operand, const Arguments& all) {
  const bool has_path = name.ends_with("attr");
  const Arguments rest = has_path ? without_first(all) : all;
  const Arguments test_arguments = rest.positional.empty() ? rest : without_first(rest);
  Values chosen;
  for (const Value& item : operand.is_true() ? operand.elements() : Values()) {
    const Value subject = has_path ? follow(item, all.positional[0]) : item;
    const bool passes = rest.positional.empty()
                            ? subject.is_true()
                            : apply_test(rest.positional[0].as_string(), subject, test_arguments);
    if (passes == name.starts_with("select")) chosen.push_back(item);
  }
  return Value::list(std::move(chosen), Type::kGenerator);
}

Value map(const Value& operand, const Arguments& arguments) {
  Values results;
  size_t weight = 0;
  for (const Value& item : operand.is_true() ? operand.elements() : Values()) {
    if (arguments.positional.empty()) {
      const Values bound = arguments.bind({"attribute", "default"});
      results.push_back(follow(item, bound[0], bound[1]));
    } else {
      const std::string& filter = arguments.positional[0].as_string();
      if (filter == "map") fail(Fault::kUnsupported, "mapping \"map\" is not supported");
      results.push_back(apply_filter(filter, item, without_first(arguments)));
    }
    expect_weight(weight += results.back().weight());
  }
  return Value::list(std::move(results), Type::kGenerator);
}

Value join_items(const Value& operand, const Values& bound) {
  Values parts;
  for (const Value& item : operand.elements())
    parts.push_back(Value::string(follow(item, bound[1]).to_text()));
  return Value::string(join(bound[0].to_text(), parts));
}

Value unique(const Value& operand, const Values& bound) {
  const Value seen = Value::dictionary({}, Type::kNamespace);
  Values kept;
  for (const Value& item : operand.elements()) {
    const Value key = sort_key(item, bound[1], bound[0]);
    if (seen.find(key) != nullptr) continue;
    seen.assign(key, {});
    kept.push_back(item);
  }
  return Value::list(std::move(kept), Type::kGenerator);
}

Value sort_items(const Value& operand, const Values& bound) {
  return Value::list(sorted(operand.elements(), bound[2], bound[1], bound[0].is_true()));
}

Value sort_dictionary(const Value& operand, const Values& bound) {
  const Value column = Value::integer(bound[1].to_text().view() == "value" ? 1 : 0);
  return Value::list(sorted(pairs_of(operand), column, bound[0], bound[2].is_true()));
}

template <bool kIsLast>
Value end_item(const Value& operand, const Values&) {
  const Values items = operand.elements();
  if (items.empty()) return Value::undefined(kIsLast ? "the last item" : "the first item");
  return kIsLast ? items.back() : items.front();
}

template <bool kIsLargest>
Value extreme_item(const Value& operand, const Values& bound) {
  return end_item<false>(Value::list(sorted(operand.elements(), bound[1], bound[0], kIsLargest)), {});
}

Value length_of(const Value& operand, const Values&) {
  if (operand.is(Type::kString)) return Value::integer(count_characters(operand.as_string()));
  if (operand.is(Type::kDictionary)) return Value::integer(std::ssize(operand.as_entries()));
  return Value::integer(operand.is(Type::kUndefined) ? 0 : std::ssize(operand.as_items()));
}

Value items_of(const Value& operand, const Values&) {
  return Value::list(operand.is(Type::kUndefined) ? Values() : pairs_of(operand), Type::kGenerator);
}

Value reverse_items(const Value& operand, const Values&) {
  if (operand.is(Type::kString)) return slice(operand, Value::none(), Value::none(), Value::integer(-1));
  const Values items = operand.elements();
  return Value::list({items.rbegin(), items.rend()},
                     operand.is(Type::kGenerator) ? Type::kList : Type::kGenerator);
}

Value sum_items(const Value& operand, const Values& bound) {
  Value total = bound[1].is(Type::kUndefined) ? Value::integer(0) : bound[1];
  size_t work = 0;  // A sum of lists is copied again for each.
  for (const Value& item : operand.elements()) {
    total = combine("+", total, follow(item, bound[0]));
    expect_weight(work += total.weight());
  }
  return total;
}

size_t positive_count(const Value& count) {
  if (count.as_integer() < 1) reject("expected a positive count, found {}", count.as_integer());
  expect_weight(std::min<size_t>(count.as_integer(), kMaxWeight) * sizeof(Value));
  return count.as_integer();
}

// Rows of a given length.
Value batch_items(const Value& operand, const Values& bound) {
  const Values items = operand.elements();
  const size_t length = positive_count(bound[0]);
  Values rows;
  for (size_t first = 0; first < items.size(); first += length) {
    Values row(items.data() + first, items.data() + std::min(first + length, items.size()));
    if (!bound[1].is_absent()) row.resize(length, bound[1]);
    rows.push_back(Value::list(std::move(row)));
  }
  return Value::list(std::move(rows), Type::kGenerator);
}

// A given number of columns, of which the first may have one item more.
Value slice_items(const Value& operand, const Values& bound) {
  const Values items = operand.elements();
  const size_t count = positive_count(bound[0]);
  Values columns;
  for (const Value* next = items.data(); columns.size() < count;) {
    const bool is_longer = columns.size() < items.size() % count;
    Values column(next, next + items.size() / count + (is_longer ? 1 : 0));
    next += column.size();
    if (!is_longer && !bound[1].is_absent()) column.push_back(bound[1]);
    columns.push_back(Value::list(std::move(column)));
  }
  return Value::list(std::move(columns), Type::kGenerator);
}

Value group_items(const Value& operand, const Values& bound) {
  const Values items = sorted(operand.elements(), bound[0], bound[2], false, bound[1]);
  const auto key_of = [&](const Value& item) { return sort_key(item, bound[0], bound[2], bound[1]); };
  Values groups;
  for (auto first = items.begin(); first != items.end();) {
    const Value key = key_of(*first);
    const auto end =
        std::find_if(first + 1, items.end(), [&](const Value& item) { return key_of(item) != key; });
    groups.push_back(Value::named_tuple({{Value::string("grouper"), follow(*first, bound[0], bound[1])},
                                         {Value::string("list"), Value::list({first, end})}}));
    first = end;
  }
  return Value::list(std::move(groups));
}

// Unlike the dot, it does not look at a dictionary's keys.
Value attribute_only(const Value& operand, const Values& bound) {
  return (operand.is(Type::kDictionary) ? find_method(operand, bound[0].as_string())
                                        : attribute(operand, bound[0].as_string()));
}

std::span<const Builtin> collection_filters() {
  static const Builtin kFilters[] = {
      {"attr", {"name"}, attribute_only},
      {"batch", {"linecount", "fill_with"}, batch_items},
      {"count", {}, length_of},
      {"dictsort", {"case_sensitive", "by", "reverse"}, sort_dictionary},
      {"first", {}, end_item<false>},
      {"groupby", {"attribute", "default", "case_sensitive"}, group_items},
      {"items", {}, items_of},
      {"join", {"d", "attribute"}, join_items},
      {"last", {}, end_item<true>},
      {"length", {}, length_of},
      {"list", {}, [](const Value& operand, const Values&) { return Value::list(operand.elements()); }},
      {"max", {"case_sensitive", "attribute"}, extreme_item<true>},
      {"min", {"case_sensitive", "attribute"}, extreme_item<false>},
      {"reverse", {}, reverse_items},
      {"slice", {"slices", "fill_with"}, slice_items},
      {"sort", {"reverse", "case_sensitive", "attribute"}, sort_items},
      {"sum", {"attribute", "start"}, sum_items},
      {"unique", {"case_sensitive", "attribute"}, unique},
  };
  return kFilters;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& operand, const Arguments& arguments) {
  if (name == "default" || name == "d") {
    const Values bound = arguments.bind({"default_value", "boolean"});
    if (!operand.is(Type::kUndefined) && (operand.is_true() || !bound[1].is_true())) return operand;
    return arguments.positional.empty() && bound[0].is(Type::kUndefined) ? Value::string("") : bound[0];
  }
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return choose(name, operand, arguments);
  }
  if (name == "map") return map(operand, arguments);
  if (name == "format") {
    const Value values = arguments.named.empty() ? Value::list(arguments.positional, Type::kTuple)
                                                 : find_global("dict").as_function()(arguments);
    return format_percent(apply_filter("string", operand, {}), values);
  }
  for (const std::span<const Builtin> table : {collection_filters(), text_filters()}) {
    if (const Builtin* filter = find_builtin(table, name))
      return filter->apply(operand, arguments.bind(filter->parameters));
  }
  fail(Fault::kUnsupported, "the filter \"{:.40}\" is not supported", name);
}

}  // namespace doppio::jinja
