# A rendered flake's outputs. The lock holds a whole toolchain, so this needs no nixpkgs.
{ name, folder, targets, compiles }:
with builtins;
let
  forEach = names: make: listToAttrs (map (name: { inherit name; value = make name; }) names);
  readJson = file: fromJSON (readFile file);
  storeName = path: concatStringsSep "" (filter isString (split "[^A-Za-z0-9+._-]" (baseNameOf path)));

  # Each is a store path of its own, so that a change to one plan rebuilds only what reads it.
  part = relative: path { path = folder + "/${relative}"; name = baseNameOf relative; };

  outputsOn = host: rec {
    cpuFolder = { x86_64 = "amd64"; aarch64 = "arm64"; }.${host};
    busybox = "${part "builder/${cpuFolder}"}/busybox";

    script = name: attributes: text: derivation (attributes // {
      inherit name text;
      system = "${host}-linux";
      builder = busybox;
      passAsFile = [ "text" ] ++ attributes.passAsFile or [ ];
      args = [ "sh" "-ec" ''. "$textPath"'' ];
    });

    fixed = file: attributes: script (storeName file.path) (attributes // {
      outputHashMode = "flat";
      outputHashAlgo = "sha256";
      outputHash = file.sha256;
      ENVKIT_ADDRESSES = part "addresses.txt";
      impureEnvVars = [ "http_proxy" "https_proxy" "no_proxy" "ENVKIT_MIRRORS" ];
      preferLocalBuild = true;
    });

    fetchWithBusybox = file:
      if pathExists (folder + "/builder/packages/${file.sha256}") then part "builder/packages/${file.sha256}"
      else fixed file { inherit (file) origin path; } ''
      ${busybox} sh ${part "builder/bootstrap.sh"} fetch "$outputHash" "$origin" "$path" "$out"
    '';

    # An index lists a file's address on a page, so most fetches need more than <nix/fetchurl.nix>.
    fetch = file: fixed file { entry = toJSON file; passAsFile = [ "entry" ]; } ''
      ${bootstrap}/bin/step fetch "$entryPath" "$out"
    '';

    linkDownloads = fetcher: files: ''
      export ENVKIT_DOWNLOADS=$PWD/downloads
      mkdir downloads
    '' + concatStringsSep "" (map (file: "ln -sf ${fetcher file} downloads/${file.sha256}\n") files);

    bootstrap =
      let
        lines = filter isList (split "([^ \n]+) ([^ \n]+) ([^ \n]+)" (readFile (folder + "/builder/${cpuFolder}/packages.txt")));
        files = map (words: { sha256 = elemAt words 0; origin = elemAt words 1; path = elemAt words 2; }) lines;
      in
      script "envkit-bootstrap" { } ''
        ${linkDownloads fetchWithBusybox files}
        cp -r ${part "builder"} $out
        chmod -R u+w $out
        ${busybox} sh $out/bootstrap.sh $out
      '';

    buildFor = target: rec {
      own = plans: path { path = plans; name = "plans"; };
      planIn = plans: readJson (head (filter pathExists [ (plans + "/${target}-on-${host}.json") (plans + "/${target}.json") ]));
      isRemote = file: file != null && file.origin != "local";

      step = name: attributes: parts: command: script "${name}-${target}" (attributes // { ENVKIT_TARGET = target; }) ''
        ${linkDownloads fetch (filter isRemote (map (it: it.file) parts))}
        export ENVKIT_WHEELS=$PWD/wheels
        mkdir wheels
        ${concatStringsSep "\n" (map (it: "ln -s ${wheels.${it.name}} wheels/${it.name}") (filter (it: it.file == null && it ? name) parts))}
        ${bootstrap}/bin/step ${command}
      '';

      tools = step "envkit-tools" { } (planIn (folder + "/plans/tools")).parts ''
        tools ${own (folder + "/plans/tools")} $PWD/tools
        mv tools $out
      '';

      wheels = forEach (filter (it: pathExists (compiles.${it}.source + "/${target}-on-${host}.json")) (attrNames compiles)) (package:
        let
          inherit (compiles.${package}) toolchain source;
          inherit (planIn source) archive git;
          ENVKIT_CHECKOUT = if git == null then "" else
          fetchGit { inherit (git) url; rev = git.commit; allRefs = true; submodules = true; };
        in
        step "${package}-wheel" { ENVKIT_TOOLS = tools; inherit ENVKIT_CHECKOUT; }
          ((planIn toolchain).parts ++ [{ file = archive; }])
          "wheel ${own toolchain} ${own source} $out");

      root = step "${name}-root" { ENVKIT_TOOLS = tools; } (planIn (folder + "/plans/image")).parts
        "image ${own (folder + "/plans/image")} $out";

      image = script "${name}-${target}.oci" { } "${bootstrap}/bin/step oci ${root} $out";
    };

    native = buildFor host;
    isNative = elem host targets.${host};

    # The root keeps its usual paths, so each program starts in bubblewrap, which also brings in the driver.
    environment = script name { } ''
      mkdir -p $out/bin
      ln -s ${native.root}/root $out/root
      launcher() {
        printf '#!%s sh\nENVKIT_TOOLS=%s exec %s enter %s %s %s "$@"\n' ${busybox} ${native.tools} \
          ${bootstrap}/bin/step ${native.root}/root ${part "plans/image/host.json"} "$2" >"$out/bin/$1"
        chmod +x "$out/bin/$1"
      }
      for program in $out/root/opt/venv/bin/*; do
        launcher "''${program##*/}" '"/opt/venv/bin/''${0##*/}"'
      done
      launcher ${name} ""
    '';

    packages =
      listToAttrs (map (target: { name = "image-${target}"; value = (buildFor target).image; }) targets.${host})
      // (if isNative then {
        inherit environment;
        inherit (native) image;
        default = environment;
      } // listToAttrs (map (it: { name = "wheel-${it}"; value = native.wheels.${it}; }) (filter (it: match "program[.].*" it == null) (attrNames native.wheels)))
      else rec {
        image = (buildFor (head targets.${host})).image;
        default = image;
      });

    apps.default = { type = "app"; program = "${environment}/bin/${name}"; };

    # `nix develop` asks the builder for its variables, and accepts only one called bash.
    devShells.default = derivation {
      name = "${name}-shell";
      system = "${host}-linux";
      builder = "${bootstrap}/bin/bash";
      outputs = [ "out" ];
      args = [ "-c" "echo ${environment} >$out" ];
      stdenv = script "${name}-setup" { } "mkdir $out; echo 'export PATH=${environment}/bin' >$out/setup";
    };

    checks.no-gpu = script "${name}-checks" { } ''
      HOME=$PWD ${environment}/bin/python /opt/envkit/inside/check_runner.py --no-gpu --report=$out
    '';
  };

  bySystem = output: hosts: listToAttrs (map (host: { name = "${host}-linux"; value = (outputsOn host).${output}; }) hosts);
  nativeHosts = filter (host: elem host targets.${host}) (attrNames targets);
in
{ packages = bySystem "packages" (attrNames targets); }
  // forEach [ "apps" "devShells" "checks" ] (output: bySystem output nativeHosts)
