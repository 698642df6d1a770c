#!/usr/bin/env bash
# After install.sh: rebuilds with every flag and the tests, then with none, and unmerges.
# shellcheck source=tests/packaging/gentoo/installed.sh
source "$(dirname "$0")/installed.sh"

check_python_module() {
  local python site
  for python in "${pythons[@]}"; do
    site=$prefix/usr/lib/${python##*/}/site-packages
    expect "^$site/doppio" "$(PYTHONPATH=$site "$python" -B "$clone/tests/python/small_model.py")"
    expect 'model\.cpython' "$(ls "$site/doppio/__pycache__")"
  done
}

check_stand_in() {
  local python site
  expect 'libonnxruntime\.so\.1' "$(scanelf --soname "$prefix/usr/lib64/libonnxruntime.so.1")"
  [[ -f $prefix/usr/lib64/libonnxruntime.so ]] || fail "libonnxruntime.so is not installed"
  for python in "${pythons[@]}"; do
    site=$prefix/usr/lib/${python##*/}/site-packages
    expect '\+doppio' "$(PYTHONPATH=$site "$python" -Bc 'import importlib.metadata as m, onnxruntime; print(m.version("onnxruntime"))')"
    [[ $site/onnxruntime/capi/libonnxruntime.so.1 -ef $prefix/usr/lib64/libonnxruntime.so.1 ]] ||
      fail "The Python package's link does not lead to libonnxruntime.so.1"
  done
}

check_service() {
  [[ -x $prefix/etc/init.d/doppio ]] || fail "OpenRC's service is not installed"
  expect 'doppio\.service' "$(find "$prefix" -path '*/systemd/system/*')"
  expect '^600,600,$' "$(stat --printf %a, "$prefix"/etc/{conf.d/doppio,doppio/serve.env})"
}

train() { "$clone/tests/packaging/train_on_two_ranks.sh" "$prefix/usr/bin/doppio" 2>&1; }

step "The command that an error names adds every flag, and the tests pass"
advice=$(train) || true
expect 'add mpi to USE in make.conf, then run: emerge' "$advice"
read -ra rebuild <<<"$(grep -om1 'emerge .*sci-ml/doppio' <<<"$advice")"
add_flags "${flags[@]}" -test
leave_out_what_the_host_lacks
configure env/test 'FEATURES="test" USE="test"'
configure package.env "sci-ml/doppio test"
"${rebuild[@]}"
expect '100% tests passed' "$(build_logs | grep -F 'tests passed')"
check_installation
for module in curl ffmpeg heif mpi opencl opencv server vulkan xnnpack; do
  [[ -f $prefix/usr/lib64/doppio/$module.so ]] || fail "$module.so is not installed"
done
expect libgomp "$(scanelf --needed "$prefix"/usr/lib64/libdoppio-core*)"
check_python_module
check_stand_in
check_service
train

step "Without them"
rm "$configuration/package.env"
add_flags "${flags[@]/#/-}"
"${rebuild[@]}"
check_installation
expect libpthreadpool "$(scanelf --needed "$prefix"/usr/lib64/libdoppio-core*)"
[[ $(ls "$prefix/usr/lib64/doppio") == zip.so ]] || fail "The flags' modules are still installed"
refuse . "$(find "$prefix/usr" -path '*/site-packages/*' -o -name 'libonnxruntime*')"

step "Unmerge"
CLEAN_DELAY=0 emerge --unmerge sci-ml/doppio acct-{user,group}/doppio >/dev/null
refuse doppio "$(find "$prefix" -not -path "$prefix/var/cache/*" -not -path "$configuration/*" -printf '%P\n')"
