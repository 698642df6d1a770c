#include <algorithm>
#include <map>

#include "core/error.h"
#include "text/jinja/library.h"
#include "text/jinja/operators.h"
#include "text/jinja/template.h"

namespace doppio::jinja {
namespace {

using Kind = Node::Kind;
using Type = Value::Type;

// A step is a node of the tree, a turn of a loop, or kBytesPerStep bytes that an operation reads or makes.
constexpr size_t kMaxSteps = 10'000'000;
constexpr size_t kBytesPerStep = 64;
constexpr int kMaxDepth = 512;

struct Scope {
  std::shared_ptr<const Scope> parent;
  std::map<std::string, Value, std::less<>> variables = {};
};

enum class Flow { kOnward, kBreak, kContinue };

class Renderer {
 public:
  MarkedText run(const Node& root, const Value& variables) {
    scope_ = std::make_shared<Scope>();
    for (const auto& [name, value] : variables.as_entries()) scope_->variables[name.as_string()] = value;
    try {
      execute(root);
    } catch (const Error& error) {
      error.rethrow_in(text("line {}", line_));
    }
    return std::move(output_);
  }

 private:
  // Nothing resumes after an error, so state is restored only on the way out of a success.
  void enter(const Node& node) {
    line_ = node.line;
    spend(0);
    if (++depth_ > kMaxDepth) fail(Fault::kLimit, "it recurses more than {} deep", kMaxDepth);
  }

  void spend(size_t bytes) {
    steps_ += 1 + bytes / kBytesPerStep;
    if (steps_ > kMaxSteps) fail(Fault::kLimit, "it takes more than {} steps", kMaxSteps);
  }

  Value paid(Value value) {
    spend(value.weight());
    return value;
  }

  // For an operation that reads a string, but only looks into a collection.
  Value paid_if_string(Value value) { return value.is(Type::kString) ? paid(std::move(value)) : value; }

  std::shared_ptr<Scope> open_scope(std::shared_ptr<const Scope> parent) {
    return std::exchange(scope_, std::make_shared<Scope>(Scope{std::move(parent)}));
  }

  Value look_up(const std::string& name) const {
    for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->parent.get()) {
      if (const auto found = scope->variables.find(name); found != scope->variables.end())
        return found->second;
    }
    return find_global(name);
  }

  Value evaluate(const Node& node) {
    enter(node);
    Value value = compute(node);
    --depth_;
    return value;
  }

  Values evaluate_all(const Node& node) {
    Values values;
    for (const Node& child : node.children) values.push_back(evaluate(child));
    return values;
  }

  Value compute(const Node& node) {
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Kind::kConstant:
        return node.constant;
      case Kind::kVariable:
        return look_up(node.name);
      case Kind::kNot:
        return Value::boolean(!evaluate(children[0]).is_true());
      case Kind::kAnd:
      case Kind::kOr: {
        const Value left = evaluate(children[0]);
        return left.is_true() == (node.kind == Kind::kOr) ? left : evaluate(children[1]);
      }
      case Kind::kConditional:
        return evaluate(children[evaluate(children[1]).is_true() ? 0 : 2]);
      case Kind::kComparison:
        return Value::boolean(compare_all(node));
      case Kind::kCall:
      case Kind::kFilter:
      case Kind::kTest:
        return call(node);
      case Kind::kCapture:
        return capture([&] { execute(children[0]); });
      case Kind::kMacro:
        return make_macro(node);
      default:
        return operate(node, evaluate_all(node));
    }
  }

  Value operate(const Node& node, Values operands) {
    switch (node.kind) {
      case Kind::kList:
      case Kind::kTuple:
        return Value::list(std::move(operands), node.kind == Kind::kList ? Type::kList : Type::kTuple);
      case Kind::kDictionary: {
        Entries entries;
        for (size_t index = 0; index < operands.size(); index += 2) {
          entries.emplace_back(paid(operands[index]), operands[index + 1]);
        }
        spend(entries.size() * entries.size());
        return Value::dictionary(entries);
      }
      case Kind::kAttribute:
        return attribute(operands[0], node.name);
      case Kind::kSubscript:
        return subscript(paid_if_string(operands[0]), paid(operands[1]));
      case Kind::kSlice: {
        const Value part = slice(paid_if_string(operands[0]), operands[1], operands[2], operands[3]);
        if (part.is_sequence()) spend(part.as_items().size() * sizeof(Value));
        return part;
      }
      case Kind::kSign:
        operands[0].as_real();
        return combine("*", operands[0], Value::integer(node.name == "-" ? -1 : 1));
      default:
        return paid(combine(node.name, operands[0], operands[1]));
    }
  }

  bool compare_all(const Node& node) {
    Value left = evaluate(node.children[0]);
    for (size_t index = 1; index < node.children.size(); ++index) {
      const Node& link = node.children[index];
      const Value right = evaluate(link.children[0]);
      spend(link.name.ends_with("in") ? right.weight() : std::min(left.weight(), right.weight()));
      if (!compare(link.name, left, right)) return false;
      left = right;
    }
    return true;
  }

  Arguments evaluate_arguments(const Node& call, size_t& weight) {
    Arguments arguments;
    for (const Node& child : std::span(call.children).subspan(1)) {
      const bool is_wrapped = child.kind == Kind::kNamed || child.kind == Kind::kSpread;
      const Value value = evaluate(is_wrapped ? child.children[0] : child);
      weight += value.weight();
      if (!is_wrapped) {
        arguments.positional.push_back(value);
      } else if (child.kind == Kind::kNamed) {
        arguments.named.emplace_back(child.name, value);
      } else if (child.name == "*") {
        for (const Value& item : paid(value).elements()) arguments.positional.push_back(item);
        expect_weight(arguments.positional.size() * sizeof(Value));
      } else {
        for (const auto& [key, item] : value.as_entries())
          arguments.named.emplace_back(key.as_string(), item);
        spend(value.weight() * arguments.named.size());
      }
    }
    return arguments;
  }

  Value call(const Node& node) {
    const Value subject = evaluate(node.children[0]);
    size_t weight = 0;
    const Arguments arguments = evaluate_arguments(node, weight);

    line_ = node.line;
    if (node.kind == Kind::kCall) {
      const Value* recursion = subject.find(Value::none());
      const size_t before = steps_;
      const Value result = (recursion != nullptr ? *recursion : subject).as_function()(arguments);
      // A macro has paid as it ran. Anything else may have read all of its object and its arguments.
      if (steps_ == before) spend(subject.weight() + weight);
      return paid(result);
    }
    spend(weight);
    if (node.kind == Kind::kTest)
      return Value::boolean(apply_test(node.name, paid_if_string(subject), arguments));
    if (node.name == "length" || node.name == "count")
      return apply_filter(node.name, paid_if_string(subject), arguments);

    // A filter may read its arguments once for each item.
    if (subject.is_sequence() || subject.is(Type::kGenerator)) spend(weight * subject.elements().size());
    return paid(apply_filter(node.name, paid(subject), arguments));
  }

  Value capture(FunctionRef<void()> write) {
    MarkedText outer = std::exchange(output_, {});
    const auto outer_scope = open_scope(scope_);
    write();
    scope_ = outer_scope;
    return Value::string(std::exchange(output_, std::move(outer)));
  }

  Flow execute(const Node& node) {
    enter(node);
    const Flow flow = perform(node);
    --depth_;
    return flow;
  }

  Flow perform(const Node& node) {
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Kind::kBlock:
        for (const Node& child : children) {
          if (const Flow flow = execute(child); flow != Flow::kOnward) return flow;
        }
        break;
      case Kind::kIf:
        for (size_t index = 0; index < children.size(); index += 2) {
          if (evaluate(children[index]).is_true()) return execute(children[index + 1]);
        }
        break;
      case Kind::kFor:
        return loop(node, evaluate(children[1]), 0);
      case Kind::kSet:
        assign(children[0], evaluate(children[1]));
        break;
      case Kind::kWith:
        return with(node);
      case Kind::kPrint:
        print(evaluate(children[0]));
        break;
      default:
        return node.kind == Kind::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kOnward;
  }

  void print(const Value& value) { append(output_, paid(value).to_text()); }

  Flow with(const Node& node) {
    const Values values = evaluate_all(node.children[1]);
    const auto outer = open_scope(scope_);
    for (size_t index = 0; index < values.size(); ++index)
      assign(node.children[0].children[index], values[index]);
    const Flow flow = execute(node.children[2]);
    scope_ = outer;
    return flow;
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == Kind::kVariable) {
      scope_->variables[target.name] = value;
    } else if (target.kind == Kind::kAttribute) {
      evaluate(target.children[0]).assign(Value::string(target.name), value);
    } else {
      const Values parts = value.elements();
      if (parts.size() != target.children.size()) {
        reject("cannot unpack {} values into {} names", parts.size(), target.children.size());
      }
      spend(parts.size() * kBytesPerStep);
      for (size_t index = 0; index < parts.size(); ++index) assign(target.children[index], parts[index]);
    }
  }

  // A function that runs `body` in a scope within the present one. That scope owns the function, so the
  // function must not own the scope.
  Value closure(const Node& node, Function body) {
    const std::weak_ptr<const Scope> home = scope_;
    return Value::function([this, &node, home, body = std::move(body)](const Arguments& arguments) {
      if (home.expired()) fail(Fault::kUnsupported, "the macro \"{}\" is used outside its block", node.name);
      enter(node);
      const auto caller = open_scope(home.lock());
      Value result = body(arguments);
      scope_ = caller;
      --depth_;
      return result;
    });
  }

  // The part of `loop` that is the same in every turn. A recursive loop's own function has the key none.
  Entries describe_loop(const Node& node, int64_t depth) {
    const auto changed = [this, start = steps_](const Arguments& arguments) {
      const Value now = Value::list(arguments.positional);
      return Value::boolean(std::exchange(last_changed_[start], now) != now);
    };
    Entries entries = {{Value::string("depth0"), Value::integer(depth)},
                       {Value::string("depth"), Value::integer(depth + 1)},
                       {Value::string("changed"), Value::function(changed)}};
    if (node.name.empty()) return entries;
    entries.emplace_back(Value::none(), closure(node, [this, &node, depth](const Arguments& arguments) {
                           return capture([&] { loop(node, arguments.bind({"iterable"})[0], depth + 1); });
                         }));
    return entries;
  }

  Value describe_turn(Entries entries, const Values& items, int64_t index) {
    static const Value kKeys = Value::list([] {
      Values keys;
      for (const char* key : {"index0", "index", "first", "last", "length", "revindex", "revindex0",
                              "previtem", "nextitem", "cycle"}) {
        keys.push_back(Value::string(key));
      }
      return keys;
    }());
    const auto cycle = [index](const Arguments& arguments) {
      if (arguments.positional.empty()) reject("there is nothing to cycle through");
      return arguments.positional[index % std::ssize(arguments.positional)];
    };
    const int64_t size = std::ssize(items);
    const Value values[] = {Value::integer(index),
                            Value::integer(index + 1),
                            Value::boolean(index == 0),
                            Value::boolean(index + 1 == size),
                            Value::integer(size),
                            Value::integer(size - index),
                            Value::integer(size - index - 1),
                            index > 0 ? items[index - 1] : Value(),
                            index + 1 < size ? items[index + 1] : Value(),
                            Value::function(cycle)};
    for (size_t key = 0; key < std::size(values); ++key)
      entries.emplace_back(kKeys.as_items()[key], values[key]);
    spend(entries.size() * kBytesPerStep);
    return Value::dictionary(entries);
  }

  // Each turn has a scope of its own, which is why templates need namespaces.
  Flow loop(const Node& node, const Value& source, int64_t depth) {
    const Node& target = node.children[0];
    const Entries common = describe_loop(node, depth);
    const auto outer = open_scope(scope_);
    Values items;
    for (const Value& item : source.elements()) {
      assign(target, item);
      if (evaluate(node.children[2]).is_true()) items.push_back(item);
    }

    for (int64_t index = 0; index < std::ssize(items); ++index) {
      open_scope(outer);
      assign(target, items[index]);
      scope_->variables["loop"] = describe_turn(common, items, index);
      if (execute(node.children[3]) == Flow::kBreak) break;
    }
    open_scope(outer);
    const Flow flow = items.empty() ? execute(node.children[4]) : Flow::kOnward;
    scope_ = outer;
    return flow;
  }

  Value make_macro(const Node& node) {
    return closure(node, [this, &node](const Arguments& arguments) {
      bind_parameters(node, arguments);
      return evaluate(node.children.back());
    });
  }

  // Sets `caller`, `varargs` and `kwargs`, and returns the arguments that are left for the parameters.
  Arguments collect_extras(const Node& macro, const std::vector<std::string_view>& names,
                           Arguments arguments) {
    const auto collects = [&](std::string_view stars) {
      return std::ranges::any_of(macro.children, [&](const Node& child) { return child.name == stars; });
    };
    Values& positional = arguments.positional;
    if (collects("*")) {
      const auto extra = positional.begin() + std::min(std::ssize(names), std::ssize(positional));
      scope_->variables["varargs"] = Value::list({extra, positional.end()}, Type::kTuple);
      positional.erase(extra, positional.end());
    }
    const bool has_kwargs = collects("**");
    Entries others;
    for (auto& named : std::exchange(arguments.named, {})) {
      const bool is_parameter = std::ranges::count(names, named.first) != 0;
      if (!is_parameter && named.first == "caller") {
        scope_->variables["caller"] = named.second;
      } else if (!is_parameter && has_kwargs) {
        others.emplace_back(Value::string(named.first), named.second);
      } else {
        arguments.named.push_back(std::move(named));
      }
    }
    if (has_kwargs) scope_->variables["kwargs"] = Value::dictionary(others);
    return arguments;
  }

  void bind_parameters(const Node& macro, const Arguments& all) {
    std::vector<std::string_view> names;
    for (const Node& child : macro.children) {
      if (child.kind == Kind::kNamed) names.push_back(child.name);
    }
    spend((names.size() + all.named.size()) * (kBytesPerStep + all.named.size()));
    const Arguments arguments = collect_extras(macro, names, all);
    const Values bound = arguments.bind(names);
    for (size_t index = 0; index < names.size(); ++index) {
      const Node& parameter = macro.children[index];
      bool is_given = index < arguments.positional.size();
      for (const auto& named : arguments.named) is_given = is_given || named.first == parameter.name;
      const Value value = is_given ? bound[index] : evaluate(parameter.children[0]);
      scope_->variables[parameter.name] = value;
    }
  }

  std::shared_ptr<Scope> scope_;
  MarkedText output_;
  std::map<size_t, Value>
      last_changed_;  // What loop.changed() last saw, by the step at which its loop began.
  size_t steps_ = 0;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

MarkedText render(const Node& root, const Value& variables) { return Renderer().run(root, variables); }

}  // namespace doppio::jinja
